#!/usr/bin/env python3
"""Compare tokenizers or stored tokens on one corpus, and write <out_dir>/scorecard.html, .tsv and .json.

All the sets are measured on the same utterances: their bit rates and lengths, how much they reveal about the speaker,
and the errors of a small CTC model that learns the transcripts from them. --alignments adds the measures of phones,
phone boundaries and the ABX error. Tokens in a recipe's work dir also get the WER of a model that was trained on them.
Each set's errors are compared with those of the first set. A tokenizer's tokens are kept in <out_dir>/setN.

An option that takes TOKENS=VALUE may be repeated. TOKENS is the path of stored tokens as you give it, and may be left
out if there is only one. Without it, --frame-shift and --codebook-size apply to every set that does not record its own.
"""

from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.cli.columns import DATASET_HELP, add_column_options, find_dataset
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.phones import Phones
from espresso_ext.quantizers.header import HEADER_FILE
from espresso_ext.report.scorecard import compare_tokens
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import frame_shift
from espresso_ext.stores.describing import describe
from espresso_ext.stores.opening import open_any
from espresso_ext.token_metrics.corpus import Corpus
from espresso_ext.token_metrics.token_sets import TokenizerSet, TokenSet, short_names
from espresso_ext.tokenizers.tokenizer import find_quantizer

PER_SET: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "--frame-shift": ("SECONDS", frame_shift, "for another tool's tokens, such as 0.08 or 1/75 (0.02)"),
    "--codebook-size": ("N", cli.positive, "for another tool's tokens (the highest code + 1)"),
    "--vectors": ("PATH", Path, "the quantizer, or a .npy file of [codebooks, codes, dimension], for ABX on vectors"),
    "--scores": ("FOLDER", Path, "the score folder of a model that was trained on such tokens"),
}


def by_set(flag: str, words: list[str], paths: list[Path]) -> dict[Path | None, Any]:
    """An option's value for each set that it names. A value for no particular set is under None."""
    values: dict[Path | None, Any] = {}
    _, kind, _ = PER_SET[flag]
    if words and not paths:
        raise EspressoError(f"{flag} is for stored tokens, and all the sets are tokenizers.", "Drop it.")
    for word in words:
        splits = [(Path(word[:at]), word[at + 1 :]) for at, letter in enumerate(word) if letter == "="]
        unnamed = (paths[0] if len(paths) == 1 else None, word)
        path, value = next((split for split in splits if split[0] in paths), unnamed)
        if path is None and (splits or kind is Path):
            raise EspressoError(f"{flag} {word} names none of the token sets.", f"Start it like this: {paths[-1]}=")
        if path in values:
            raise EspressoError(f"{flag} is given twice for {path or 'all the sets'}.", "Give each as TOKENS=VALUE.")
        try:
            values[path] = kind(value)
        except ArgumentTypeError as error:
            raise EspressoError(f"{flag}: {error}") from None
    return values


def main(argv: list[str] | None = None) -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--data", "--data-dir", type=Path, required=True, help=f"a Kaldi data dir, or {DATASET_HELP}")
    parser.add_alignments(required=False)
    for flag, (value, _, meaning) in PER_SET.items():
        parser.add_argument(flag, action="append", metavar=f"[TOKENS=]{value}", help=meaning)
    parser.add_argument("--names", help="the sets' names, separated by commas (the parts in which their paths differ)")
    parser.add_device()
    parser.add_jobs()
    add_column_options(parser)
    parser.add_argument("tokens", type=Path, nargs="+", help="tokenizers, stage 5's folders, or other tools' tokens")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    names = args.names.split(",") if args.names else short_names(args.tokens)
    if len(names) != len(args.tokens) or len(set(filter(None, names))) != len(names):
        parser.error(f"--names needs {len(args.tokens)} different names, one for each token set")
    dataset = find_dataset([args.data], args)
    if not dataset and not (args.data / "wav.scp").exists():
        raise EspressoError(
            f"{args.data} is neither a data dir nor a dataset's shards.", "Make a data dir with import_data.py."
        )
    data = dataset or DataDir(args.data)
    tokenizers = {path: found for path in args.tokens if ((found := find_quantizer(path)) / HEADER_FILE).exists()}
    stored = [path for path in args.tokens if path not in tokenizers]
    shifts, sizes, vectors, scores = (
        by_set(flag, getattr(args, flag[2:].replace("-", "_")) or [], stored) for flag in PER_SET
    )
    sets: list[TokenSet | TokenizerSet] = []
    for name, path in zip(names, args.tokens, strict=True):
        if path in tokenizers:
            sets.append(TokenizerSet(name, tokenizers[path], data, args.device))
            continue
        tokens = open_any(path, "the tokens", 5)
        shift = shifts.get(path, None if tokens.knows_frame_shift else shifts.get(None))
        size = sizes.get(path, None if tokens.spec.codes else sizes.get(None))
        sets.append(TokenSet(name, describe(tokens, shift, size), vectors.get(path), scores.get(path)))
    corpus = Corpus(data, args.alignments and Phones(args.alignments, args.gmm))
    compare_tokens(sets, corpus, args.out_dir, Jobs(args.cmd, args.nj))


if __name__ == "__main__":
    cli.run(main)
