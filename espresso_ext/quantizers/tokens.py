"""Stage 5: turn a feature store into a token store."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from more_itertools import constrained_batches

from espresso_ext.data.tables import write_table
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.sharding import plan_shards
from espresso_ext.stores.arrays import StoreWriter
from espresso_ext.stores.base import Store
from espresso_ext.stores.details import read_details, split_inputs
from espresso_ext.stores.filling import describe, fill_shards
from espresso_ext.stores.spec import FrameSpec

if TYPE_CHECKING:
    from espresso_ext.quantizers.base import Quantizer

_BATCH_FRAMES = 16_384
"""The most frames in a batch for a GPU. Each core reads up to two batches ahead."""


def tokenize_features(quantizer: SavedQuantizer, features: Store, out_dir: Path, device: str, jobs: Jobs) -> Result:
    spec = quantizer.tokens_of(features.spec, features.path)
    splits = read_details(features, None).get("split", {})

    def build(out: Output) -> Result:
        if not features.checks_on_read:
            features.check_values()
        seconds = {key: frames * features.spec.frame_shift for key, frames in features.lengths().items()}
        writer, shards = token_writer(out, spec), plan_shards(seconds)
        fill_shards([(out, writer)], shards, partial(_produce, quantizer, features, device), jobs)
        if splits:
            write_table(out.work / "utt2split", splits)
        return finish_tokens(writer, len(shards), spec)

    settings = quantizer.penalty_setting | {"beam": quantizer.beam}
    inputs = {"quantizer": quantizer.fingerprint, "features": features.id} | split_inputs(splits)
    return Output(out_dir, "tokenize_features", settings, inputs).make(build)


def token_writer(out: Output, spec: FrameSpec) -> StoreWriter:
    assert spec.codes
    return StoreWriter(out.work, "uint8" if spec.codes.codebook_size <= 256 else "uint16", spec.codes.num_codebooks)


def finish_tokens(writer: StoreWriter, num_shards: int, spec: FrameSpec) -> Result:
    return describe(writer.finish(num_shards, {"spec": spec.to_dict()}), f"{spec.bit_rate:.0f} bit/s")


def encode_store(quantizer: "Quantizer", features: Store, utterances: Iterable[str]) -> Iterator[np.ndarray]:
    """Each utterance's codes, in order. A processor takes an utterance on each core, and a GPU takes batches."""
    from espresso_ext.compute.threads import parallel_map

    if quantizer.device.type != "cpu":
        return encode_in_batches(quantizer, features, utterances)
    return parallel_map(partial(_encode_one, quantizer, features), utterances, quantizer.device)


def encode_in_batches(quantizer: "Quantizer", features: Store, utterances: Iterable[str]) -> Iterator[np.ndarray]:
    """Each utterance's codes, in order. The cores read the next batches while the device encodes one."""
    import torch

    from espresso_ext.compute.threads import parallel_map

    lengths, device = features.lengths(), quantizer.device

    def read(batch: Sequence[str]) -> tuple[Sequence[str], torch.Tensor | None]:
        """An utterance that is longer than a batch is not read here, but later in pieces."""
        count = sum(lengths[utterance] for utterance in batch)
        if count > _BATCH_FRAMES:
            return batch, None
        frames = torch.empty(count, features.width, dtype=torch.float32, pin_memory=device.type == "cuda")
        np.concatenate([features.read_checked(key, 0, lengths[key]) for key in batch], out=frames.numpy())
        return batch, frames

    batches = constrained_batches(utterances, _BATCH_FRAMES, get_len=lengths.__getitem__, strict=False)
    for batch, frames in parallel_map(read, batches, torch.device("cpu")):
        if frames is None:
            yield _encode_one(quantizer, features, batch[0])
            continue
        counts = [lengths[utterance] for utterance in batch]
        codes = quantizer.encode_packed(frames.to(device, non_blocking=True), counts).cpu().numpy()
        yield from np.split(codes, quantizer.num_rows(np.array(counts)).cumsum()[:-1])


def _encode_one(quantizer: "Quantizer", features: Store, utterance: str) -> np.ndarray:
    return np.concatenate(list(quantizer.encode_pieces(features.pieces(utterance))))


def _produce(quantizer: SavedQuantizer, features: Store, device: str, utterances: list[str]) -> Iterator[np.ndarray]:
    return encode_store(quantizer.load(device), features, utterances)
