"""State capture, the in-memory tier, the file format and the store."""
