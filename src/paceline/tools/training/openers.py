"""The first words of a question, which a model completes when it writes both sides of a conversation."""

OPENERS = (
    "Write", "Explain", "How do I", "What is", "Why", "Summarise", "Translate", "Can you", "Give me", "List",
    "I need", "Rewrite", "Solve", "Who", "Describe", "Compare", "Create a Python", "If", "Please", "Imagine",
)  # fmt: skip

# Left to itself, a model keeps to a few subjects. In these, each {} becomes a word from its vocabulary.
ON_A_TOPIC = (
    "Explain {}", "Tell me about {}", "What is the history of {}", "Who was {}", "When did {}",
    "Write a story about {} and {}", "Write an email about {}", "Write a news report on {} and {}",
    "Write an essay on {}", "Write a Python function that takes {}", "In JavaScript, how do I {}",
    "Give me JSON that describes {}", "Act as an expert on {}", "Compare {} with {}",
    "Work this out step by step. {} has", "A shop sells {} for $", "Here is a passage on {}:\n",
)  # fmt: skip

FOLLOW_UPS = (
    "Summarise that", "Rewrite that", "Shorten", "Going by the text above, wh", "List the main", "Why",
    "Now", "What about", "Can you", "Check",
)  # fmt: skip
