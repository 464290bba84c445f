"""`paceline sweep`: what drafting does on any llama-server, as one thing varies. It speaks only HTTP."""
