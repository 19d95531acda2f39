#!/usr/bin/env python3
"""Tokenize a data dir with Mimi, through transformers, to compare its tokens with ours. See docs/choosing.md.

It writes a store for each number of codebooks, <out_dir>/mimi-<N>x2048/tokens/<the data dir's name>, as a recipe lays
them out. Four codebooks are 550 bit/s, and eight are 1,100. <out_dir>/codebooks.npy has the codes' vectors, for
compare_tokens.py --vectors.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.ownership import publishing_file
from espresso_ext.stores.arrays import StoreWriter
from espresso_ext.stores.filling import describe
from espresso_ext.stores.spec import CodeSpec, FrameSpec

MODEL, RATE, FRAME_SHIFT, CODEBOOK_SIZE, DIM = "kyutai/mimi", 24_000, 0.08, 2048, 512
COUNTS = (4, 8)
"""The numbers of codebooks. Each codebook's codes do not depend on the later ones, so one pass gives both."""


@cache
def load_model() -> Any:
    from transformers import MimiModel

    return MimiModel.from_pretrained(MODEL).eval().requires_grad_(False)


def encode(data: DataDir, utterance: str) -> np.ndarray:
    """[T, codebooks] codes. Clips go one at a time, because the model ignores padding masks."""
    import torch

    wave = torch.from_numpy(data.audio[utterance].read(RATE))
    if not len(wave):
        return np.empty((0, max(COUNTS)), np.int64)
    return load_model().encode(wave[None, None], num_quantizers=max(COUNTS)).audio_codes[0].T.numpy()


def codebooks() -> np.ndarray:
    """[codebooks, codes, dimension]: what each code adds to the input of Mimi's decoder."""
    quantizer = load_model().quantizer
    parts = (quantizer.semantic_residual_vector_quantizer, quantizer.acoustic_residual_vector_quantizer)
    books = [layer.codebook.embed @ part.output_proj.weight[:, :, 0].T for part in parts for layer in part.layers]
    return np.stack(books[: max(COUNTS)])


def write_store(keys: list[str], codes_of: Callable[[str], np.ndarray], count: int, out: Output) -> Result:
    spec = FrameSpec(MODEL, MODEL, 0, DIM, FRAME_SHIFT, CodeSpec("mimi", count, CODEBOOK_SIZE, f"mimi-{count}"))
    writer = StoreWriter(out.work, "uint16", count)
    writer.write(0, ((key, codes_of(key)[:, :count]) for key in keys))
    return describe(writer.finish(1, {"spec": spec.to_dict()}), f"{spec.bit_rate:.0f} bit/s")


def write_stores(data: DataDir, codes_of: Callable[[str], np.ndarray], out_dir: Path) -> None:
    for count in COUNTS:
        folder = out_dir / f"mimi-{count}x{CODEBOOK_SIZE}/tokens" / data.path.resolve().name
        out = Output(folder, "mimi", {"num_codebooks": count}, {"data": data.id()})
        out.make(partial(write_store, list(data.audio), codes_of, count))


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    data = DataDir(args.data_dir)
    write_stores(data, cache(partial(encode, data)), args.out_dir)
    with publishing_file(args.out_dir / "codebooks.npy") as file:
        np.save(file, codebooks())


if __name__ == "__main__":
    cli.run(main)
