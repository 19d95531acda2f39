"""Other tools' layouts of features and tokens: reading them as stores, and writing stores as them."""

from pathlib import Path

from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.records import RECORD
from espresso_ext.stores.base import Store
from espresso_ext.stores.layouts.ark import ArkStore
from espresso_ext.stores.layouts.cuts import CutStore
from espresso_ext.stores.layouts.npy import open_npy
from espresso_ext.stores.layouts.rows import RowTokens, has_token_rows
from espresso_ext.stores.layouts.text import TextTokens

_IN_A_FOLDER = ("feats.scp", "*.ark", "*cuts*.jsonl.gz", "*layer-memory_manifest.json")


def open_foreign(path: Path) -> Store | None:
    """Open another tool's file or folder. None if it is in no layout that we know."""
    found = next(
        (files for pattern in _IN_A_FOLDER if (files := [f for f in path.glob(pattern) if f.name[0] != "."])), []
    )
    if len(found) == 1:
        index = found[0].with_suffix(".scp")
        path = index if index.exists() else found[0]
    if path.is_file() and path.suffix in (".ark", ".scp"):
        return ArkStore(path, is_scp=path.suffix == ".scp")
    if path.is_file() and (path.suffix in (".km", ".txt") or path.name == "tokens"):
        return TextTokens(path)
    if has_token_rows(path):
        return RowTokens(path)
    is_json = path.name.removesuffix(".gz").endswith((".json", ".jsonl")) and path.name not in (RECORD, "store.json")
    return CutStore(path) if path.is_file() and is_json else open_npy(path) or _open_rows_in(path)


def _open_rows_in(folder: Path) -> Store | None:
    files = sorted(
        file for pattern in ("[!.]*.parquet", "[!.]*.jsonl") for file in folder.glob(pattern) if has_token_rows(file)
    )
    if len(files) > 1:
        raise EspressoError(
            f"{folder} holds several files: {some(file.name for file in files)}.", f"Name one, as in {files[0]}."
        )
    return RowTokens(files[0]) if files else None
