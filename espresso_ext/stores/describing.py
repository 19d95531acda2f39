"""Giving another tool's frames the facts that its files leave out: their frame shift, and their codebook size."""

import copy
import math
from dataclasses import replace

import numpy as np

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.values import MAX_FRAME_SHIFT, MIN_FRAME_SHIFT
from espresso_ext.stores.base import Store
from espresso_ext.stores.layouts.base import MAX_CODES, ForeignStore
from espresso_ext.stores.spec import CodeSpec, FrameSpec

_UNNAMED = "unnamed"


def describe(store: Store, frame_shift: float | None = None, codebook_size: int | None = None) -> Store:
    """The store with these facts in its spec. A fact that contradicts what the store records is refused."""
    if frame_shift is not None:
        store = _with_frame_shift(store, frame_shift)
    return store if codebook_size is None else _with_codebook_size(store, codebook_size)


def unnamed_codes(num_codebooks: int, codebook_size: int) -> CodeSpec:
    return CodeSpec("foreign", num_codebooks, codebook_size, _UNNAMED)


def is_unnamed(codes: CodeSpec | None) -> bool:
    """Whether these are another tool's tokens, of which only the sizes are known."""
    return codes is not None and codes.id == _UNNAMED


def same_shift(one: float, other: float) -> bool:
    """Users round the frame shift, as in 0.0133 for 75 Hz."""
    return math.isclose(one, other, rel_tol=0.005)


def largest_code(tokens: Store) -> int:
    return max(
        (int(tokens.read_checked(key, 0, count).max(initial=0)) for key, count in tokens.lengths().items()), default=0
    )


def _with_frame_shift(store: Store, seconds: float) -> Store:
    if not MIN_FRAME_SHIFT <= seconds <= MAX_FRAME_SHIFT:
        raise EspressoError(
            f"the frame shift of {store.path} cannot be {seconds}.",
            f"Give seconds from {MIN_FRAME_SHIFT} to {MAX_FRAME_SHIFT}, such as 0.08 for 12.5 Hz.",
        )
    if store.knows_frame_shift:
        recorded = store.source.get("frame_shift") or store.spec.frame_shift
        if not same_shift(recorded, seconds):
            raise EspressoError(
                f"{store.path} has a frame every {recorded:g} s, not {seconds:g}.",
                "Drop the frame shift that you gave.",
            )
        return store
    timed = copy.copy(store)
    timed.source = store.source | {"spec": replace(store.spec, frame_shift=seconds).to_dict(), "frame_shift": seconds}
    timed.id = digest([store.id, seconds])
    return timed


def _with_codebook_size(store: Store, size: int) -> Store:
    if codes := store.spec.codes:
        if codes.codebook_size != size:
            raise EspressoError(
                f"{store.path} has codebooks of {codes.codebook_size} codes, not {size}.",
                "Give every set the same codebook size.",
            )
        return store
    if not store.spec.is_foreign:
        raise EspressoError(f"{store.path} holds features, which have no codebooks.", "Drop the codebook size.")
    if not 1 <= size <= MAX_CODES:
        raise EspressoError(f"{store.path} cannot have codebooks of {size} codes.", f"Give 1 to {MAX_CODES:,}.")
    spec = replace(store.spec, codes=unnamed_codes(store.width, size))
    tokens = CheckedTokens(store, spec, "Check that these are tokens, and give their --codebook-size.")
    tokens.id = digest([store.id, size])
    return tokens


class CheckedTokens(ForeignStore):
    """A store that is taken to hold the tokens of `spec`. Kaldi's matrices hold them as floats, so each is checked."""

    def __init__(self, store: Store, spec: FrameSpec, remedy: str) -> None:
        assert spec.codes
        self._store, self._size, self._remedy = store, spec.codes.codebook_size, remedy
        shapes = ((key, frames, store.width) for key, frames in store.lengths().items())
        super().__init__(store.path, shapes, np.min_scalar_type(self._size - 1), [])
        self.id, self.tsv, self.source = store.id, store.tsv, store.source | {"spec": spec.to_dict()}

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        values = self._store.read(utterance, start, stop)
        if len(wrong := values[(values != values.round()) | (values < 0) | (values >= self._size)]):
            raise EspressoError(
                f"{self.path}, utterance {utterance}: {wrong[0]:g} is not a token from 0 to {self._size - 1}.",
                self._remedy,
            )
        return values.astype(self.dtype)
