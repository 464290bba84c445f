"""What a slot's cache holds, and the copies of it that are kept in memory and in files."""
