"""`paceline doctor`: what will go wrong with a server, and what to try."""
