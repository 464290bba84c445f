"""Prompt files for the benchmarks: short chats, edits of a given text, and other languages."""

from pathlib import Path

BUILT_IN = Path(__file__).with_name("short.txt")
