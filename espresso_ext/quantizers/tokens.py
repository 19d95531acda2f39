"""Stage 5: a feature store to a token store."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.sharding import plan_shards
from espresso_ext.stores.arrays import ArrayStore, StoreWriter
from espresso_ext.stores.base import Store
from espresso_ext.stores.filling import Producer, describe, fill_shards
from espresso_ext.stores.spec import FrameSpec

if TYPE_CHECKING:
    from espresso_ext.quantizers.base import Quantizer


def tokenize_features(quantizer: SavedQuantizer, features: Store, out_dir: Path, device: str, jobs: Jobs) -> Result:
    spec = quantizer.tokens_of(features.spec, features.path)

    def build(out: Output) -> Result:
        if not isinstance(features, ArrayStore):  # The jobs check the shards of ours as they come to them.
            features.check_values()
        seconds = {key: frames * features.spec.frame_shift for key, frames in features.lengths().items()}
        return fill_tokens(out, spec, seconds, partial(_produce, quantizer, features, device), jobs)

    settings = {"beam": quantizer.beam} if quantizer.beam else {}
    return Output(
        out_dir, "tokenize_features", settings, {"quantizer": quantizer.codes.id, "features": features.id}
    ).make(build)


def fill_tokens(out: Output, spec: FrameSpec, seconds: Mapping[str, float], produce: Producer, jobs: Jobs) -> Result:
    codes, shards = spec.codes, plan_shards(seconds)
    assert codes
    writer = StoreWriter(out.work, "uint8" if codes.codebook_size <= 256 else "uint16", codes.num_codebooks)
    fill_shards([(out, writer)], shards, produce, jobs)
    bit_rate = codes.num_codebooks * np.log2(codes.codebook_size) / spec.frame_shift
    return describe(writer.finish(len(shards), {"spec": spec.to_dict()}), f"{bit_rate:.0f} bit/s")


def encode_store(quantizer: "Quantizer", features: Store, utterances: Iterable[str]) -> Iterator[np.ndarray]:
    """Each utterance's codes, in order, on all the cores."""
    from espresso_ext.compute.threads import parallel_map

    def encode(utterance: str) -> np.ndarray:
        return np.concatenate(list(quantizer.encode_pieces(features.pieces(utterance))))

    return parallel_map(encode, utterances, quantizer.device)


def _produce(quantizer: SavedQuantizer, features: Store, device: str, utterances: list[str]) -> Iterator[np.ndarray]:
    return encode_store(quantizer.load(device), features, utterances)
