"""The versions of Paceline, and of the source that its libllama was built from."""

from importlib.metadata import version
from importlib.resources import files

VERSION = version("paceline")
# The build writes it, from llama/pin.txt. It ends in "+local" if another checkout was named.
LLAMA_VERSION = (files("paceline.core") / "llama_version.txt").read_text("utf-8").strip()
