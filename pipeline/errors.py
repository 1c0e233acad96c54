"""The exception for errors that a user can correct, and the entry point that prints it."""

import importlib
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from pipeline.escaping import escape_control_characters, redact_urls


class UserError(Exception):
    """An error that the user can correct. The message names the cause and the remedy.

    Messages quote file names, cells and settings, so they are made safe to print here.
    """

    def __init__(self, message: str) -> None:
        lines = redact_urls(message).split("\n")
        super().__init__("\n".join(map(escape_control_characters, lines)))


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or raise UserError that names the optional dependency `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise UserError(f"This requires the `{extra}` extra. Run: pip install {package}") from error


def run_main(main: Callable[[], object]) -> None:
    """Call `main`, and exit with a message instead of a traceback on UserError or OSError."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows is often cp1252
    try:
        main()
    except BrokenPipeError:  # as from `| head`; the flush at exit must not raise it again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (UserError, OSError) as error:
        sys.exit(f"error: {UserError(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
