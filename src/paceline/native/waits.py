"""How a context says that it is about to take longer than its passes suggest."""


class Waits:
    """This base class tells nobody."""

    def for_a_compiler(self) -> None:
        """The next pass has a new shape, for which a GPU's driver may first have to compile shaders."""

    def for_a_copy(self, n_bytes: int) -> None:
        """A slot's state is about to be copied to or from main memory."""
