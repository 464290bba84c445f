"""The process's one libllama: starting it, its log, and the ggml functions that the bindings lack."""

import ctypes
import logging
from collections import deque
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import llama_cpp

from paceline.core.errors import PacelineError
from paceline.core.logs import TRACE
from paceline.core.versions import BINDINGS_VERSION

log = logging.getLogger(__name__)

# The wheel holds several copies of each library. Only those behind this handle are in use.
LIBLLAMA: ctypes.CDLL = llama_cpp.llama_cpp._lib
KERNELS_PATH = files(__package__) / "libpaceline_kernels.so"
KERNELS = ctypes.CDLL(str(KERNELS_PATH))

_DEBUG, _ERROR = 1, 4
listeners: list[Callable[[str], None]] = []  # each is called with every message that is not for debugging
_errors: deque[str] = deque(maxlen=16)


@cache
def function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, LIBLLAMA))


def library_files() -> list[Path]:
    """Returns those of libllama, ggml and its back ends, the projectors' library, and the flat kernels."""
    folder = Path(LIBLLAMA._name).parent
    patterns = (f"lib{name}*.{kind}" for name in ("llama", "ggml", "mtmd") for kind in ("so", "dylib"))
    return [*sorted(path for pattern in patterns for path in folder.glob(pattern)), Path(str(KERNELS_PATH))]


def _record(level: int, message: bytes, _: object) -> None:
    if text := message.decode(errors="replace").strip(" .\n"):
        log.log(logging.DEBUG if level == _DEBUG else TRACE, "%s", text)
        for listener in listeners if level != _DEBUG else ():
            listener(text)
        if level == _ERROR:
            _errors.append(text)


log_callback = llama_cpp.llama_log_callback(_record)
_abort_callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(lambda message: _record(_ERROR, message, None))


@cache
def start() -> None:
    if llama_cpp.__version__ != BINDINGS_VERSION:
        raise PacelineError(
            f"Paceline needs llama-cpp-python {BINDINGS_VERSION}, and {llama_cpp.__version__} is installed"
        )
    llama_cpp.llama_log_set(log_callback, None)
    function("ggml_set_abort_callback", ctypes.c_void_p, ctypes.c_void_p)(_abort_callback)
    llama_cpp.llama_backend_init()


def take_error() -> str:
    """Returns a failure's cause, which is the first error that libllama has logged since the last call."""
    first = _errors[0] if _errors else "libllama gave no reason"
    _errors.clear()
    source, _, reason = first.partition(": ")
    return reason if reason and " " not in source else first
