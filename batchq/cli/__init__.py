"""The `batchq` command."""

import atexit
import gc
import logging
import sys
import traceback
import warnings
from typing import Any

import typer

from batchq.api.errors import BatchqError
from batchq.cli import catalogue, results, solve, sweep
from batchq.step.mistakes import Mistake

app = typer.Typer(
    help="Run whole populations of tabular reinforcement learners at once.\n\n"
    "Start with: batchq sweep track --alpha 0.05,0.2 --seeds 100 --steps 20000",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("sweep", no_args_is_help=True)(sweep.command)
app.command("solve", no_args_is_help=True)(solve.command)
for command in (solve.check, results.report, results.replay, results.export, results.merge):
    app.command(no_args_is_help=True)(command)
app.command("list")(catalogue.command)


def main() -> None:
    # Imports and tracing make many objects that last. Searching them for garbage would slow a small sweep.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    log, handler = logging.getLogger("batchq"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(prog_name="batchq")
    except Exception as error:
        text = _explained(error)
        if text is None:
            raise
        print(f"error: {text}", file=sys.stderr)
        sys.exit(2)
    finally:
        log.removeHandler(handler)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _explained(error: Exception) -> str | None:
    """One line for a user's mistake, with its place if it lies in their own file. None for a mistake of ours."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
    theirs = [f"{file}, line {line}: " for file, line in places if file in catalogue.USER_FILES]
    if isinstance(error, Mistake):
        return str(error)
    if isinstance(error, BatchqError):
        return "".join([*theirs[-1:], str(error)])
    if not theirs:
        return None
    return f"{theirs[-1]}{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
