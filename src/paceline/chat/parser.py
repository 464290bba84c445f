"""From an answer's text to its reasoning, content and calls, as it streams."""

from paceline.chat.deltas import Content, Delta


class Parser:
    """For one answer. Joined, its deltas do not depend on how the text was cut."""

    def feed(self, text: str) -> list[Delta]:
        return [Content(text)] if text else []

    def finish(self) -> list[Delta]:
        """What was held back."""
        return []
