"""Opening an acoustic model's inputs: any store, a Kaldi rspecifier, lhotse cuts, or Espresso's json."""

import os
from pathlib import Path

import numpy as np

from espresso_ext.acoustic.cut_inputs import CutInputs, has_cut_inputs
from espresso_ext.acoustic.espresso_data import JsonStore, is_espresso_json
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.stores.base import Store
from espresso_ext.stores.describing import CheckedTokens, describe, is_unnamed, largest_code, same_shift
from espresso_ext.stores.layouts.npy import load_npy
from espresso_ext.stores.layouts.rows import has_token_rows
from espresso_ext.stores.opening import open_any
from espresso_ext.stores.spec import FrameSpec


def open_inputs(source: str | Path) -> Store:
    if os.path.isfile(source):  # noqa: PTH113 (Path.is_file fails on an rspecifier that is too long for a file name)
        if not has_token_rows(Path(source)) and has_cut_inputs(Path(source)):
            return CutInputs(Path(source))
        if is_espresso_json(Path(source)):
            return JsonStore(Path(source))
    return open_any(source, "the tokens (and stage 3 the features)", 5)


def open_training_inputs(path: Path, frame_shift: float | None = None, codebook_size: int | None = None) -> Store:
    """To train on tokens, we must know their frame shift and the size of their codebooks.

    A size that is neither recorded nor given is rounded up to a power of two, since other sets may have higher codes.
    """
    store = describe(open_inputs(path), frame_shift, codebook_size)
    if not store.spec.codes and (store.dtype.kind != "f" or (frame_shift and _holds_whole_numbers(store))):
        store = describe(store, codebook_size=1 << largest_code(store).bit_length())
    if is_unnamed(store.spec.codes):
        if not store.knows_frame_shift:
            raise EspressoError(
                f"{path} does not say which quantizer made it, or at what rate.",
                "Give --frame-shift in seconds, such as 0.08 for 12.5 Hz, or make the tokens with stage 5.",
            )
        store.check_values()
    return store


def _holds_whole_numbers(store: Store) -> bool:
    """Kaldi's matrices hold tokens as floats."""
    return store.spec.is_foreign and all((piece == piece.round()).all() for key in store for piece in store.pieces(key))


def read_codebooks(file: Path, spec: FrameSpec) -> np.ndarray:
    """The [codebooks, codes, dim] vectors of another tool's tokens, from a .npy file."""
    if not (spec.codes and is_unnamed(spec.codes)):
        raise EspressoError("--codebooks is for another tool's tokens.", "For tokens of stage 5, give --quantizer.")
    vectors, sizes = load_npy(file), (spec.codes.num_codebooks, spec.codes.codebook_size)
    if vectors.shape[:-1] != sizes or vectors.dtype.kind != "f" or not np.isfinite(vectors).all():
        raise EspressoError(
            f"{file} is {vectors.dtype} of shape {vectors.shape}, for {sizes[0]} codebooks of {sizes[1]} codes.",
            "Save finite floats of shape [codebooks, codes, dim], and give their --codebook-size.",
        )
    return np.array(vectors, np.float32)


def with_spec_of_model(store: Store, spec: FrameSpec, model: Path) -> Store:
    """Tokens that have passed through another tool do not name their quantizer. They are taken to be the model's."""
    if "frame_shift" in store.source and not same_shift(store.spec.frame_shift, spec.frame_shift):
        raise EspressoError(
            f"{store.path} has a frame every {store.spec.frame_shift:g} s, but {model} was trained on one every "
            f"{spec.frame_shift:g} s.",
            "Give the inputs that the model was trained on.",
        )
    if not store.spec.is_foreign or (store.spec.codes and not is_unnamed(store.spec.codes)):
        return store
    if spec.codes and store.width == spec.codes.num_codebooks:
        if not is_unnamed(spec.codes):
            warn(
                f"{store.path} does not name its quantizer, so it is taken to hold the {spec} "
                f"that {model} was trained on."
            )
        elif not store.knows_frame_shift:
            warn(f"{store.path} is taken to have a frame every {spec.frame_shift:g} s, as {model} had in training.")
        return CheckedTokens(store, spec, "Give tokens of the model's own quantizer.")
    if store.dtype.kind != "f":
        raise EspressoError(
            f"{store.path} holds {store.width} whole numbers a frame, but {model} was trained on {spec}.",
            "Give the inputs that the model was trained on.",
        )
    return store
