"""Finding, downloading and writing GGUF files."""
