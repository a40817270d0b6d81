"""What runs inside the supervised script's processes."""
