"""Opening a path as a store, whichever tool wrote it."""

import os
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.arrays import ArrayStore
from espresso_ext.stores.base import Store
from espresso_ext.stores.layouts import open_foreign


def open_store(path: str | os.PathLike[str]) -> Store:
    """Open features, tokens or alignments as a mapping from utterance id to array.

    `path` is a step's folder, or another tool's .npy file, folder of .npy shards, .scp, .ark, lhotse cuts, or tokens
    as text.
    """
    return open_any(Path(path), "a store", "3 or 5")


def open_features(path: Path) -> Store:
    store = open_any(path, "the features", 3)
    if store.dtype.kind != "f":
        raise EspressoError(f"{path} holds tokens or labels, not features.", "Give the output of stage 3.")
    return store


def open_any(path: Path, what: str, stage: int | str) -> Store:
    """`what` and `stage` are for the message if there is nothing there."""
    foreign = None if (path / "store.json").exists() else open_foreign(path)
    return ArrayStore(path, what, stage) if foreign is None else foreign
