"""A JSON file beside another tool's file of our tokens, which says what tokens they are."""

from pathlib import Path
from typing import Any

from espresso_ext.runtime.files import check_version, checksum, read_json, write_json
from espresso_ext.stores.base import Store

VERSION = 1


def token_facts(tokens: Store) -> dict[str, Any]:
    return {"dtype": tokens.dtype.str, "width": tokens.width, "source": tokens.source}


def write_token_note(note: Path, file: Path, tokens: Store) -> None:
    write_json(note, {"version": VERSION, "xxh3": checksum(file), "tokens": token_facts(tokens)})


def read_token_note(note: Path, file: Path) -> dict[str, Any] | None:
    """The tokens' facts, unless `file` has changed since the note was written."""
    if not note.is_file() or not isinstance(stored := read_json(note), dict) or "xxh3" not in stored:
        return None
    check_version(note, stored, VERSION)
    return stored["tokens"] if stored["xxh3"] == checksum(file) else None
