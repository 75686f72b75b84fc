"""Worlds from maps."""

import re
from pathlib import Path

import numpy as np
import pytest

import batchq as bq
from batchq.worlds import Cell, from_map


def test_maps():
    lake = from_map("SFFF\nFHFH\nFFFH\nHFFG", slip=2 / 3)
    assert round(bq.solve(lake, 0.99).start_value, 6) == 0.542026
    assert bq.solve(from_map("SG", {"G": {"reward": 10}}), 1).start_value == 10
    gusty = from_map("\n . x #\n s . .\n", {"x": Cell(reward=7, terminal=True)}, step_reward=-1, wind=[0, 1, 0])
    assert bq.solve(gusty, 1).q[4].tolist() == [7, 6, 6, 6]


ROOM = ["#####", "#S..#", "#.#G#"]
TYPED = {
    "a list": ROOM,
    "characters": np.array([list(row) for row in ROOM], "S1"),
    "blanks": "\n".join(ROOM).replace(".", " "),
    "trailing blanks": "  \n".join([*ROOM, ""]).replace(".", " "),
    "blanks in a list": [row.replace(".", " ") for row in ROOM],
    "indented": "\n    " + "\n    ".join(ROOM) + "\n    ",
    "indented blanks": "\n    " + "\n    ".join(ROOM).replace(".", " ") + "\n",
    "blanks from the opening quote": "\n       ".join(ROOM).replace(".", " "),
    "spaced": "\r\n\r\n".join(" ".join(row) + " " for row in ROOM),
    "widely spaced": "\n".join("  ".join(row) for row in ROOM),
    "a .map header": "type octile\nheight 3\nwidth 5\nmap\n" + "\n".join(ROOM).replace("#", "@"),
    "a racetrack's header": "3,5\n" + "\n".join(ROOM),
}


@pytest.mark.parametrize("form", TYPED)
def test_a_map_as_people_type_it(form):
    assert from_map(TYPED[form]).roles == from_map("\n".join(ROOM)).roles


@pytest.mark.parametrize(
    ("drawing", "legend", "steps"),
    [("S   G", {}, 4), ("  S\nG  ", {}, 3), ("  S..\nG..  ", {}, 3), ("S\n \nG", {}, 2), ("S G", {" ": Cell()}, 2)],
)
def test_blanks_are_floor(drawing, legend, steps):
    assert bq.solve(from_map(drawing, legend), 0.5).start_value == 0.5 ** (steps - 1)


@pytest.mark.parametrize(
    ("drawing", "legend", "reason"),
    [
        ("S.\n.", None, "row 2 of the map has 1 squares"),
        ("S  G\n##", None, "A blank counts as a square"),
        ("S\n #\n  G", None, "A blank counts as a square"),
        ("S G", None, "could be spacing or floor"),
        ("S?", None, "has '?'"),
        ("..G", None, "0 starts"),
        ("type octile\nheight 2\nwidth 2\nmap\nSG", None, "header says 2 x 2, and the map is 1 x 2"),
        ("Sx", {"x": {"reward": "high"}}, "must be a finite number"),
        ("Sx", "x", "legend must be a dict"),
        (7, None, "a text, or a list of rows"),
    ],
)
def test_refused(drawing, legend, reason):
    with pytest.raises(bq.BatchqError, match=re.escape(reason)):
        from_map(drawing, legend)


def test_a_map_with_nothing_to_find_is_questioned():
    with pytest.warns(UserWarning, match="if it is the finish, write G"):
        from_map("S.F")


def test_a_legend_on_the_command_line(batchq):
    Path("room.txt").write_text("SxG\n")
    for legend in ('legend={"x":{"reward":-3}}', "legend.x.reward=-3 --world legend.x.terminal=no"):
        assert "worth -2.000000" in batchq(f"solve room.txt --gamma 1 --world step_reward=-9 --world {legend}")[1]
