"""Does Paceline answer as llama-server does? Both get the same requests."""
