"""Fitting a model and its drafter to memory, loading them, and building the engine."""
