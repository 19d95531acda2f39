"""Opening an acoustic model's inputs: any store, a Kaldi rspecifier, lhotse cuts, or Espresso's json."""

import os
from pathlib import Path

import numpy as np

from espresso_ext.acoustic.cut_inputs import CutInputs, has_cut_inputs
from espresso_ext.acoustic.espresso_data import JsonStore, is_espresso_json
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.stores.base import Store
from espresso_ext.stores.layouts.base import ForeignStore
from espresso_ext.stores.opening import open_any
from espresso_ext.stores.spec import FrameSpec


def open_inputs(source: str | Path) -> Store:
    if os.path.isfile(source):  # noqa: PTH113 (Path.is_file fails on an rspecifier that is too long for a file name)
        if has_cut_inputs(Path(source)):
            return CutInputs(Path(source))
        if is_espresso_json(Path(source)):
            return JsonStore(Path(source))
    return open_any(source, "the tokens (and stage 3 the features)", 5)


def open_training_inputs(path: Path) -> Store:
    """To train on tokens, we must know the size of their codebooks."""
    store = open_inputs(path)
    if store.dtype.kind != "f" and not store.spec.codes:
        raise EspressoError(f"{path} does not say which quantizer made it.", "Make the tokens with stage 5.")
    return store


def with_spec_of_model(store: Store, spec: FrameSpec, model: Path) -> Store:
    """Tokens that have passed through another tool do not name their quantizer. They are taken to be the model's."""
    if not store.spec.is_foreign or store.spec.codes:
        return store
    if spec.codes and store.width == spec.codes.num_codebooks:
        warn(
            f"{store.path} does not name its quantizer, so it is taken to hold the {spec} that {model} was trained on."
        )
        return _UnnamedTokens(store, spec)
    if store.dtype.kind != "f":
        raise EspressoError(
            f"{store.path} holds {store.width} whole numbers a frame, but {model} was trained on {spec}.",
            "Give the inputs that the model was trained on.",
        )
    return store


class _UnnamedTokens(ForeignStore):
    """Kaldi's matrices hold tokens as floats, so each value is checked as it is read."""

    def __init__(self, store: Store, spec: FrameSpec) -> None:
        assert spec.codes
        shapes = ((key, frames, store.width) for key, frames in store.lengths().items())
        super().__init__(store.path, shapes, np.dtype(np.int64), [])
        self._store, self._size = store, spec.codes.codebook_size
        self.id, self.source = store.id, {"spec": spec.to_dict()}

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        values = self._store.read(utterance, start, stop)
        if len(wrong := values[(values != values.round()) | (values < 0) | (values >= self._size)]):
            raise EspressoError(
                f"{self.path}, utterance {utterance}: {wrong[0]:g} is not a token from 0 to {self._size - 1}.",
                "Give tokens of the model's own quantizer.",
            )
        return values.astype(np.int64)
