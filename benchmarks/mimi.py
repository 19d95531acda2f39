#!/usr/bin/env python3
"""Tokenize a data dir with Mimi, through transformers, to compare its tokens with ours. See docs/benchmarks.md.

It writes a store for each number of codebooks, <out_dir>/mimi-<N>x2048/tokens/<the data dir's name>, as a recipe lays
them out. Four codebooks are 550 bit/s, and eight are 1,100. The codebooks.npy beside tokens/ has the codes' vectors.
compare_tokens.py finds it there, and train_am.py takes it as --codebooks.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext import cli
from espresso_ext.data.datadir import DataDir
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.ownership import publishing_file
from espresso_ext.stores.arrays import StoreWriter
from espresso_ext.stores.describing import unnamed_codes
from espresso_ext.stores.filling import describe
from espresso_ext.stores.spec import FrameSpec

MODEL, RATE, FRAME_SHIFT, CODEBOOK_SIZE = "kyutai/mimi", 24_000, 0.08, 2048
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


def codebooks(count: int) -> np.ndarray:
    """[codebooks, codes, dimension]: what each code adds to the input of Mimi's decoder."""
    quantizer = load_model().quantizer
    parts = (quantizer.semantic_residual_vector_quantizer, quantizer.acoustic_residual_vector_quantizer)
    books = [layer.codebook.embed @ part.output_proj.weight[:, :, 0].T for part in parts for layer in part.layers]
    return np.stack(books[:count])


def write_store(keys: list[str], codes_of: Callable[[str], np.ndarray], count: int, out: Output) -> Result:
    spec = replace(FrameSpec.foreign(count, FRAME_SHIFT), codes=unnamed_codes(count, CODEBOOK_SIZE))
    writer = StoreWriter(out.work, "uint16", count)
    writer.write(0, ((key, codes_of(key)[:, :count]) for key in keys))
    lengths = writer.finish(1, {"spec": spec.to_dict(), "frame_shift": FRAME_SHIFT})
    return describe(lengths, f"{spec.bit_rate:.0f} bit/s")


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    data = DataDir(args.data_dir)
    codes_of = cache(partial(encode, data))
    for count in COUNTS:
        folder = args.out_dir / f"mimi-{count}x{CODEBOOK_SIZE}"
        out = Output(folder / "tokens" / data.path.resolve().name, "mimi", {"codebooks": count}, {"data": data.id()})
        out.make(partial(write_store, list(data.audio), codes_of, count))
        with publishing_file(folder / "codebooks.npy") as file:
            np.save(file, codebooks(count))


if __name__ == "__main__":
    cli.run(main)
