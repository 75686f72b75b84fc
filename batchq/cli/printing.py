"""Tables on a terminal. What users named stays text, and a row stays on one line."""

from collections.abc import Iterable, Sequence


def print_table(headings: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(map(str, line)) for line in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print()
    for line in lines:
        print("  " + "   ".join(text.rjust(width) for text, width in zip(line, widths, strict=True)).rstrip())
    print()
