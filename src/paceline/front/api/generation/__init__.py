"""The routes that put a model to work."""
