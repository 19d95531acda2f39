"""Opening a path as a store, whichever tool wrote it."""

import os
from pathlib import Path

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.stores.arrays import ArrayStore
from espresso_ext.stores.base import Store
from espresso_ext.stores.describing import describe
from espresso_ext.stores.layouts import open_foreign
from espresso_ext.stores.layouts.ark import open_rspecifier


def open_store(
    path: str | os.PathLike[str], *, frame_shift: float | None = None, codebook_size: int | None = None
) -> Store:
    """Open features, tokens or alignments as a mapping from utterance id to array.

    `path` is a step's folder, or another tool's .npy file, folder of .npy shards, .scp, .ark, lhotse cuts, or tokens
    as text, JSON Lines or Parquet. It may also be a Kaldi rspecifier, such as `scp:feats.scp`.

    Most other tools' files record neither the seconds from one frame to the next nor the number of codes in a codebook.
    `frame_shift` and `codebook_size` put them in the store's `spec`.
    """
    return describe(open_any(os.fspath(path), "a store", "3 or 5"), frame_shift, codebook_size)


def open_features(path: Path) -> Store:
    return require_features(open_any(path, "the features", 3))


def require_features(store: Store) -> Store:
    if store.dtype.kind != "f":
        raise EspressoError(f"{store.path} holds tokens or labels, not features.", "Give the output of stage 3.")
    return store


def open_any(name: str | Path, what: str, stage: int | str) -> Store:
    """Open a path or an rspecifier. If nothing is there, the error says that `stage` makes `what`."""
    path = Path(name)
    if not os.path.lexists(name) and (table := open_rspecifier(str(name))) is not None:
        return table
    foreign = None if (path / "store.json").exists() else open_foreign(path)
    return ArrayStore(path, what, stage) if foreign is None else foreign
