"""Reading users' files: `sources` opens one, and `tables` reads its columns in any format."""
