"""Reading users' text files."""

import io
from pathlib import Path

from batchq.api.errors import BatchqError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")


def read_text(path: Path, most_bytes: int) -> str:
    """UTF-8, Windows-1252, or UTF-16 with a byte order mark: what editors and spreadsheets save."""
    from bs4 import UnicodeDammit

    if path.suffix.lower() in WORKBOOKS:
        raise BatchqError(f"{path} is a spreadsheet's own kind of file: save it as CSV")
    try:
        if path.stat().st_size > most_bytes:
            raise BatchqError(f"{path} is over {most_bytes // 2**20} MiB, the limit for such a file")
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
        return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    except OSError as error:
        raise BatchqError(f"cannot read {path}: {error.strerror}") from None
