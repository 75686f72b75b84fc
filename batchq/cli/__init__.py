"""The `batchq` command."""

import sys

import typer

from batchq.cli import catalogue, solve, sweep
from batchq.core.errors import BatchqError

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
app.command("list")(catalogue.command)


def main() -> None:
    try:
        app(prog_name="batchq")
    except BatchqError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
