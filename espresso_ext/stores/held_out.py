"""The rule against leaks for stores, where an utterance is known by its split and its frames, and not by its audio."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from espresso_ext.data.tables import read_table
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest
from espresso_ext.stores.base import Store

_HELD_OUT = ("dev", "test")
_COMPARED_FRAMES = 200
_FEATURE_TOLERANCE, _CODE_TOLERANCE = 0.02, 0.1
"""The same audio in another batch is rounded differently, which moves its features and changes a few of its codes."""


class Subset(Store):
    """Some utterances of a store."""

    def __init__(self, store: Store, utterances: Collection[str]) -> None:
        self._store, kept = store, set(utterances)
        self._lengths = {key: frames for key, frames in store.lengths().items() if key in kept}
        self.path, self.dtype, self.width, self.source = store.path, store.dtype, store.width, store.source
        self.id = digest([store.id, list(self._lengths)])

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._store.read(utterance, start, stop)

    def check_values(self) -> None:
        self._store.check_values()

    def __getitem__(self, utterance: str) -> np.ndarray:
        if utterance not in self._lengths:
            raise KeyError(utterance)
        return self._store[utterance]


def divide(store: Store) -> tuple[Store, list[Store]]:
    """The part of a store that may be trained on, and its dev and test splits. A store of one split is taken whole."""
    splits = _splits(store)
    if len(splits) < 2 or not splits.keys() & {"train", *_HELD_OUT}:
        return store, []
    if not (train := splits.get("train") or splits.get("")):
        raise EspressoError(
            f"{store.path} holds the splits {some(sorted(splits))}, and none of them is train.",
            f"Give a store of the training split alone, or mark its utterances as train in {store.path / 'utt2split'}.",
        )
    return Subset(store, train), [Subset(store, splits[name]) for name in _HELD_OUT if name in splits]


def dev_split(store: Store) -> Store:
    """The held-out part of a store of several splits: dev, or test if it has no dev. Other stores are taken whole."""
    splits = _splits(store)
    names = [name for name in _HELD_OUT if name in splits]
    return Subset(store, splits[names[0]]) if names and len(splits) > 1 else store


def without(train: Store, held_out: Collection[Store]) -> Store:
    """`train` without the utterances whose frames a held-out store has too, under any id."""
    shared = {key for other in held_out for key in _copies(train, other)}
    if not shared:
        return train
    kept = {key: frames for key, frames in train.lengths().items() if key not in shared}
    if not any(kept.values()):
        raise EspressoError(
            f"every utterance of {train.path} is held out too, in {some({str(each.path) for each in held_out})}.",
            "Give held-out features of other audio, or none.",
        )
    return Subset(train, kept)


def refuse_held_out(train: Store, dev: Store) -> None:
    """Refuse a model's training inputs if they have a dev or test split, or utterances of `dev`."""
    remedy = "Make a store for each set. split_data_dir.py makes the sets' data dirs."
    if parts := divide(train)[1]:
        raise EspressoError(f"{train.path} also holds dev or test utterances: {some(parts[0], 3)}.", remedy)
    lengths = train.lengths()
    alike = [key for key, frames in dev.lengths().items() if frames and lengths.get(key) == frames]
    if shared := [key for key in alike if _are_same(train, key, dev, key)]:
        raise EspressoError(
            f"{len(shared)} utterances of the dev set, {dev.path}, are in the training set, {train.path}, too: "
            f"{some(shared, 3)}.",
            remedy,
        )


def _splits(store: Store) -> dict[str, list[str]]:
    """The utterances of each split. Those that have none are under ""."""
    file = store.path / "utt2split"
    named = read_table(file, "utterance split") if file.is_file() else {}
    splits = defaultdict(list)
    for key in store if named else ():
        splits[named.get(key, "")].append(key)
    return dict(splits)


def _copies(train: Store, other: Store) -> Iterator[str]:
    """The utterances of `train` that `other` has too. Only those of equal length are read, and one frame at first."""
    by_length: dict[int, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, store in enumerate((train, other)):
        for key, frames in store.lengths().items():
            by_length[frames][side].append(key)
    for frames, (ours, theirs) in by_length.items():
        if not (frames and ours and theirs):
            continue
        middles = np.concatenate([other.read(key, frames // 2, frames // 2 + 1) for key in theirs], dtype=np.float32)
        for key in ours:
            distances = np.square(middles - train.read(key, frames // 2, frames // 2 + 1)).sum(1)
            if any(_are_same(train, key, other, theirs[row]) for row in distances.argsort()[:5]):
                yield key


def _are_same(first: Store, key: str, second: Store, other_key: str) -> bool:
    """Whether two utterances of equal length start with the same frames, but for rounding."""
    ours, theirs = first.read(key, 0, _COMPARED_FRAMES), second.read(other_key, 0, _COMPARED_FRAMES)
    if first.dtype.kind != "f":
        return bool((ours != theirs).mean() <= _CODE_TOLERANCE)
    ours = ours.astype(np.float32)
    return bool(np.linalg.norm(ours - theirs) < _FEATURE_TOLERANCE * np.linalg.norm(ours - ours.mean(0)))
