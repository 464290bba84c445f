"""Slots, the round, and the worker's entry point."""
