"""Stage 5: a feature store to a token store."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from espresso_ext.jobs import Jobs
from espresso_ext.output import Output, Result
from espresso_ext.quantizers import load_quantizer, read_specs
from espresso_ext.sharding import describe, fill_shards, plan_shards
from espresso_ext.store import ArrayStore, StoreWriter


def tokenize_features(quantizer: Path, features: ArrayStore, out_dir: Path, device: str, jobs: Jobs) -> Result:
    takes, gives = read_specs(quantizer)
    takes.check(features.spec, f"{quantizer} was trained on", features.path)
    codes = gives.codes
    assert codes

    def build(out: Output) -> Result:
        shards = plan_shards({key: frames * gives.frame_shift for key, frames in features.lengths().items()})
        writer = StoreWriter(out.work, "uint8" if codes.codebook_size <= 256 else "uint16", codes.num_codebooks)
        fill_shards(out, writer, shards, partial(_encode, quantizer, features, device), jobs)
        bit_rate = codes.num_codebooks * np.log2(codes.codebook_size) / gives.frame_shift
        return describe(writer.finish(len(shards), {"spec": gives.to_dict()}), f"{bit_rate:.0f} bit/s")

    inputs = {"quantizer": codes.id, "features": features.id}
    return Output(out_dir, "tokenize_features", {}, inputs).make(build)


def _encode(folder: Path, features: ArrayStore, device: str, utterances: list[str]) -> Iterator[np.ndarray]:
    quantizer = load_quantizer(folder, device)
    return (quantizer.encode(features.read(utterance)) for utterance in utterances)
