"""The commands and their option table."""
