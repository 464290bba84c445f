"""The one table of the server's flags. The parser, presets, the help and docs/flags.md all come from it."""

from paceline.cli.option import Option, Unsupported
from paceline.cli.options import answers, drafting, inputs, model, server
from paceline.cli.options.unsupported import UNSUPPORTED

OPTIONS = model.OPTIONS | drafting.OPTIONS | server.OPTIONS | answers.OPTIONS | inputs.OPTIONS
ALL: list[Option | Unsupported] = [*(option for group in OPTIONS.values() for option in group), *UNSUPPORTED]
