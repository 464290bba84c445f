"""How much to draft. No clock, I/O or randomness."""
