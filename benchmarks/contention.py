"""A busy machine, on demand."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# It ends by itself if the benchmark is killed.
_SPINNER = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"


@contextmanager
def busy_cores() -> Iterator[None]:
    """Keeps every core busy with another process until the block ends."""
    with ExitStack() as spinners:
        for _ in range(os.cpu_count() or 1):
            spinners.callback(spinners.enter_context(subprocess.Popen([sys.executable, "-c", _SPINNER])).kill)
        yield
