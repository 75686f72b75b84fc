"""Worlds from CSV files."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import batchq as bq
from batchq.learners import QLearning
from batchq.worlds import from_csv

CLEAN = """state,action,next_state,probability,reward,terminated
home,walk,work,0.75,-1.5,false
home,walk,home,0.25,0,false
home,stay,home,1,0,false
work,walk,done,1,1250.5,true
"""
SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1250,5", "1.250,5"),
    "tabs, capitals and CRLF": CLEAN.replace(",", "\t")
    .upper()
    .replace("NEXT_STATE", "Next State")
    .replace("\n", "\r\n"),
    "a title and empty rows": "\ufeffMy commute,,\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
    "as shown": CLEAN.replace("0.75", "75%")
    .replace("0.25", "1/4")
    .replace("1250.5", '"1,250.50"')
    .replace("false", ""),
    "columns reversed": "\n".join(", ".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
}


SAVED |= {
    "other names": CLEAN.replace(
        "state,action,next_state,probability,reward,terminated", "s,a,S',Prob.,Reward (EUR),Done?"
    ),
    "comments": "# state,action\n" + CLEAN.replace("home,stay", "# home,fly,work,1,99,false\n// no\nhome,stay"),
    "an ending with no rows": re.sub(",(false|true|terminated)", "", CLEAN),
    "costs": CLEAN.replace("reward", "cost").replace("-1.5", "1.5").replace("1250", "-1250"),
    "a note of two lines": CLEAN.replace("terminated", "terminated,note").replace("-1.5,false", '-1.5,false,"a\nb"'),
    "blanks": CLEAN.replace(",", "  "),
}


def read(text, encoding="utf-8", **options):
    Path("a.csv").write_bytes(text.encode(encoding))
    return from_csv("a.csv", **options)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_spreadsheets_save_it(form):
    assert read(SAVED[form]).replace(labels=None) == read(CLEAN).replace(labels=None)
    assert bq.solve(read(SAVED[form]), 1).start_value == pytest.approx(1249)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_each_encoding(encoding):
    assert read(CLEAN.replace("work", "café €"), encoding).state_labels == ("home", "café €", "done")


def test_columns_with_other_names(batchq):
    text = CLEAN.replace("state,action,next_state", "Von,action,Nach").replace("terminated", "Schluss")
    columns = {"state": "von", "next_state": "Nach", "terminated": "Schluss"}
    assert read(CLEAN) == read(text, columns=columns) == read(text, columns={x: role for role, x in columns.items()})
    line = "solve a.csv --gamma 1 --world columns.state=Von --world columns.next_state=Nach"
    assert "has a column 'Schluss'" in batchq(line)[1]
    assert "worth 1249.0" in batchq(line + " --world columns.terminated=none")[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.25", "0.15", "lines 2, 3 (state 'home', action 'walk'): the probabilities sum to 0.9, not 1"),
        ("walk,work", "walk,wrok", "line 2 (state 'home', action 'walk'): it leads to a state that has no actions"),
        ("1250.5", '"1,250"', "line 5: reward is '1,250', which could be thousands or a decimal"),
        *(
            ("-1.5", x, f"line 2: reward is {x!r}, which is not a number")
            for x in ("", "1 1/2", "1½", "10²", "1 5", "1/0")
        ),
        ("-1.5", "-1,5", "line 2: more values than the header"),
        ("reward", "pay", "Not found: reward"),
        ("probability", "odds", "call it probability"),
        ("terminated", "over?", "call it terminated"),
        ("terminated", "reward", "could be the reward"),
        ("home,stay", "#home,stay", "line 4 (state '#home', action 'stay'): is this row commented out?"),
        ("stay", '"stay', "line 4: a quotation mark is not closed"),
        ("0,false\nhome,stay,home,1,0,false", '0,"false\nhome,stay,home,1,0,false"', "line 3: a quotation mark"),
    ],
)
def test_a_bad_file(old, new, message):
    with pytest.raises(bq.BatchqError, match=re.escape(message)):
        read(CLEAN.replace(old, new))


def test_a_misspelt_state_is_not_taken_for_an_ending():
    with pytest.raises(bq.BatchqError, match="Did you mean 'work'"):
        read(SAVED["an ending with no rows"].replace("walk,work", "walk,wrok"))


def test_nor_is_one_that_differs_in_blanks():
    with pytest.raises(bq.BatchqError, match=re.escape("Did you mean '(0, 1)'")):
        read('s,a,next,r\nstart,go,"(0,1)",1\n"(0, 1)",go,end,9')


def test_decimals_under_no_heading_are_not_dropped():
    with pytest.raises(bq.BatchqError, match="line 2: more values"):
        read("s,a,next,r,\na,go,end,2,5")


def test_a_result_is_not_evaluated_in_a_sheet_that_was_sorted_anew():
    rows = ["s,a,next,r", "a,walk,end,1", "a,bus,end,2"]
    result = bq.sweep(read("\n".join(rows)), QLearning(), seeds=1, steps=5)
    with pytest.raises(bq.BatchqError, match="actions in another order"):
        bq.evaluate(read("\n".join([rows[0], rows[2], rows[1]])), result)


def test_numbered_states():
    numbered = CLEAN.replace("home", "1").replace("work", "2.0").replace("done", "0")
    assert bq.solve(read(numbered), 1).v.tolist() == pytest.approx([0, 1249, 1250.5])
    assert read(numbered.replace("2.0", "01")).state_labels == ("0", "1", "01")


@pytest.mark.parametrize("third", ["0.333", "0.33", "33.3%", "1/3"])
def test_thirds(third):
    world = read("s,a,next,p,r\n" + "".join(f"a,go,a,{third},{reward}\n" for reward in (0, 3, 9)))
    assert bq.solve(world, 0).start_value == pytest.approx(4)


def test_memory_stays_within_ten_times_the_file():
    random, count = np.random.default_rng(0), 60_000
    rows = (
        f"{i // 12},{i // 4 % 3},{after},0.25,-1\n" for i, after in enumerate(random.integers(count // 12, size=count))
    )
    text = "state,action,next_state,probability,reward\n" + "".join(rows)
    read(CLEAN)
    tracemalloc.start()
    try:
        read(text)
        assert tracemalloc.get_traced_memory()[1] < 10 * len(text)
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_from_the_command_line(batchq):
    read(CLEAN)
    Path("a.xlsx").write_bytes(b"PK")
    assert "worth 1250.500000" in batchq("solve a.csv --gamma 1 --world start=Work")[1]
    assert "save it as CSV" in batchq("solve a.xlsx")[1] and "It reads a table (.csv" in batchq("solve a.mdp")[1]
