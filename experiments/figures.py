"""Where the experiments' pictures go: figures/, in the folder that they are run from."""

from pathlib import Path

from matplotlib import pyplot


def panels(columns=1, rows=1):
    return pyplot.subplots(rows, columns, figsize=(6 * columns, 4.4 * rows), layout="constrained")[1]


def save(name):
    Path("figures").mkdir(exist_ok=True)
    pyplot.savefig(f"figures/{name}.png", dpi=110)
    pyplot.close()
    print(f"Saved figures/{name}.png")
