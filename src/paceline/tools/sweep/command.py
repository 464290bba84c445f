"""The user's server command, with each setting's flags in place of its own."""

import re
import shlex
import subprocess
from collections.abc import Collection, Sequence
from functools import cached_property

from paceline.core.errors import UsageError
from paceline.tools.sweep.trial import Setting

_LISTENER = (
    "--host",
    "--port",
    "--api-key",
    "--api-key-file",
    "--api-prefix",
    "--ssl-key-file",
    "--ssl-cert-file",
)
_TOKENS = ("-hft", "--hf-token")
_SECRET_VARIABLE = re.compile(r"[A-Z_\d]*(?:KEY|TOKEN|SECRET|PASSWORD)=(.+)")
_DISTINCTIVE = 6  # A secret of fewer characters is hidden only where it is a whole word.
_LENGTH = ("--spec-draft-n-max", "--draft", "--draft-n", "--draft-max")
_DRAFTER = (
    "-md",
    "--model-draft",
    "--spec-draft-model",
    "-hfd",
    "-hfrd",
    "--spec-draft-hf",
    "--hf-repo-draft",
)
_CONTEXT, _SLOTS = ("-c", "--ctx-size"), ("-np", "--parallel")
WINDOW, FIXED = "--spec-draft-window", "--spec-draft-fixed"


class Command:
    def __init__(self, words: Sequence[str], drafting: str | None, *, may_plan: bool = False) -> None:
        """`drafting` is the flags that turn drafting on, with `{n}` for the length."""
        self._secrets = [value for flag in ("--api-key", *_TOKENS) for value in _split(words, [flag])[1]]
        self._secrets += [found[1] for found in map(_SECRET_VARIABLE.fullmatch, words) if found]
        self._words, types = _split(_split(words, _LISTENER + _LENGTH)[0], ["--spec-type"])
        has_drafter = bool(_split(words, _DRAFTER)[1])
        kinds = ",".join(kind for kind in types if kind != "none")
        default = (
            f"--spec-type {shlex.quote(kinds or 'draft-mtp')}"
            if kinds or not (has_drafter or may_plan)
            else ""
        )
        if drafting and (not kinds or "--spec-type" in drafting):
            default = ""
        self._drafting = f"{default} {drafting or '--spec-draft-n-max {n}'}".strip()
        self._is_standard, self._may_plan = not drafting, may_plan
        self.unvaried = _split(words, _LISTENER)[0]
        self.shown = self.hide(shlex.join(self.unvaried))

    def hide(self, text: str) -> str:
        for secret in filter(None, self._secrets):
            pattern = (
                re.escape(secret)
                if len(secret) >= _DISTINCTIVE
                else rf"(?<![^\s=']){re.escape(secret)}(?![^\s'])"
            )
            text = re.sub(pattern, "REDACTED", text)
        return text

    def knows(self, flag: str) -> bool:
        return flag in self._flags

    def drafting(self, setting: Setting) -> list[str]:
        """Returns the flags that set this setting apart from the user's own command."""
        flags = shlex.split(self._drafting.replace("{n}", str(setting.n_max))) if setting.n_max else []
        flags += ["--spec-type", "none"] if not setting.n_max and self._is_standard else []
        flags += [WINDOW, str(setting.window)] if setting.window is not None and self.knows(WINDOW) else []
        flags += ["-ctk", setting.cache_type, "-ctv", setting.cache_type] if setting.cache_type else []
        return flags + shlex.split(setting.flags or "")

    def of(self, setting: Setting, n_slots: int, slot_context: int) -> list[str]:
        """Returns a setting's command. It keeps the user's context size, unless the setting needs another."""
        words, sizes = _split(_split(self._words, _SLOTS + (() if setting.n_max else _DRAFTER))[0], _CONTEXT)
        size = setting.ctx_size or (sizes[-1] if sizes and setting.depth is None else n_slots * slot_context)
        words += ["-c", str(size), "-np", str(n_slots), *self.drafting(setting)]
        # The prompt cache would mend a disturbed slot, and so hide the fault.
        if setting.check == "isolation" and self.knows("--cache-ram"):
            words += ["--cache-ram", "0"]
        return words + [FIXED] * (bool(setting.n_max) and not self._may_plan and self.knows(FIXED))

    @cached_property
    def _flags(self) -> set[str]:
        try:
            done = subprocess.run(
                [*self._words, "--help"], capture_output=True, timeout=120, stdin=subprocess.DEVNULL
            )
        except OSError as error:
            raise UsageError(f"cannot run {self._words[0]}: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            return set()
        return set(re.findall(r"--[\w-]+", (done.stdout + done.stderr).decode(errors="replace")))


def _split(words: Sequence[str], flags: Collection[str]) -> tuple[list[str], list[str]]:
    """Returns the words without these flags, and the values that the flags had."""
    kept, values, rest = [], [], iter(words)
    for word in rest:
        flag, is_joined, value = word.partition("=")
        if flag.replace("_", "-") in flags:
            values.append(value if is_joined else next(rest, ""))
        else:
            kept.append(word)
    return kept, values
