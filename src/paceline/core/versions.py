"""The versions that the code is written against."""

from importlib.metadata import version

VERSION = version("paceline")

# The ABI of libllama and ggml moves between releases. pyproject.toml pins the same number.
BINDINGS_VERSION = "0.3.38"
