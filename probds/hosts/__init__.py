"""What a command table plugs into."""
