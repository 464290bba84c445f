"""Failures that are told to the user in one sentence, never as a traceback."""


class PacelineError(Exception):
    """The base of these errors. `details` are further fields for an error body."""

    def __init__(self, message: str, **details: int) -> None:
        super().__init__(message)
        self.details = details


class UsageError(PacelineError):
    """The command line is wrong."""


class ModelError(PacelineError):
    """A model cannot be found, read or loaded."""


class FileError(ModelError):
    """A model's file is missing, damaged or out of reach, which no setting can cure."""


class ComputeError(PacelineError):
    """A forward pass failed, or gave nothing to sample from."""


class RequestError(PacelineError):
    """The request is wrong."""


class ContextExceededError(RequestError):
    """The prompt leaves no room for an answer."""


class TooLargeError(RequestError):
    """The request's body is too large."""


class ForbiddenError(RequestError):
    """The request is for something that belongs to another API key."""


class NotSupportedError(PacelineError):
    """The request is valid for llama-server, and asks for something that this server lacks."""


class UnavailableError(PacelineError):
    """The same request may work later."""
