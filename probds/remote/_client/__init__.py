"""Commands through a caller's client, of any kind, to servers that may differ or fail."""
