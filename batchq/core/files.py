"""Reading users' text files."""

from pathlib import Path

from batchq.core.errors import BatchqError


def read_text(path: Path, most_bytes: int) -> str:
    try:
        if path.stat().st_size > most_bytes:
            raise BatchqError(f"{path} is over {most_bytes // 2**20} MiB, the limit for such a file")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BatchqError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BatchqError(f"{path} is not UTF-8 text: save it as UTF-8") from None
