"""The first words of a question, which a model completes when it writes both sides of a conversation."""

OPENERS = (
    "Write", "Explain", "How do I", "What is", "Why", "Summarise", "Translate", "Can you", "Give me", "List",
    "I need", "Rewrite", "Solve", "Who", "Describe", "Compare", "Create a Python", "If", "Please", "Imagine",
)  # fmt: skip
