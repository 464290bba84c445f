"""How much to draft. Nothing here reads a clock or is random: times come in as values."""
