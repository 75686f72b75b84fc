"""`batchq list`."""

import inspect

import batchq as bq


def command() -> None:
    """Show the built-in worlds and learners, with their fields and defaults."""
    from rich.console import Console
    from rich.table import Table

    from batchq.cli.catalogue import built_in

    console = Console(markup=False, highlight=False)
    roles = {
        "world": bq.World,
        "learner": bq.Learner,
        "alpha, epsilon": bq.schedules.Schedule,
        "explore": bq.learners.Exploration,
    }
    for title, role in roles.items():
        table = Table(title, "what it is", "fields", box=None, padding=(0, 1, 1, 1))
        table.columns[0].no_wrap = True
        for name, cls in built_in(role).items():
            fields = [f"{field}={cls.default(field)}" for field in cls.__fields__]
            first_line = inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]
            table.add_row(name, first_line, " ".join(fields))
        console.print(table)
    console.print("Set a world's field with --world slip=0.1, and a learner's with --set ties=last.")
    console.print("Set a schedule's with --alpha visit-decay --set alpha.power=0.8.")
    console.print("For a class of your own, write file.py:Class in place of a name.")
    console.print("A world can also be gymnasium:Taxi-v4, a table (.csv), arrays (.npz) or a map (.txt).")
