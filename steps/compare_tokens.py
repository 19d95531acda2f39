#!/usr/bin/env python3
"""Compare token sets of one corpus, ours or other tools', and write <out_dir>/scorecard.html, .tsv and .json.

All the sets are measured on the same utterances: their bit rates and lengths, the phone and speaker measures, phone
boundaries, and the ABX error. A set in a recipe's work dir also gets the WER of a model that was trained on it.
Each set's errors are compared with those of the first set.

An option that takes TOKENS=VALUE may be repeated. TOKENS is a set's path as you give it, and may be left out if there
is only one set. Without it, --frame-shift and --codebook-size apply to every set that does not record its own.
"""

from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

from espresso_ext import cli  # If this import fails, run `. ./path.sh` first.
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.phones import Phones
from espresso_ext.report.scorecard import compare_tokens
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.values import frame_shift
from espresso_ext.stores.describing import describe
from espresso_ext.stores.opening import open_any
from espresso_ext.token_metrics.token_sets import TokenSet, short_names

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
    parser.add_argument("--data-dir", type=Path, required=True, help="the data dir of the tokens' utterances")
    parser.add_alignments(required=True)
    for flag, (value, _, meaning) in PER_SET.items():
        parser.add_argument(flag, action="append", metavar=f"[TOKENS=]{value}", help=meaning)
    parser.add_argument("--names", help="the sets' names, separated by commas (the parts in which their paths differ)")
    parser.add_cmd()
    parser.add_argument("tokens", type=Path, nargs="+", help="stage 5's folders, or other tools' tokens")
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args(argv)
    names = args.names.split(",") if args.names else short_names(args.tokens)
    if len(names) != len(args.tokens) or len(set(filter(None, names))) != len(names):
        parser.error(f"--names needs {len(args.tokens)} different names, one for each token set")
    shifts, sizes, vectors, scores = (
        by_set(flag, getattr(args, flag[2:].replace("-", "_")) or [], args.tokens) for flag in PER_SET
    )
    sets = []
    for name, path in zip(names, args.tokens, strict=True):
        tokens = open_any(path, "the tokens", 5)
        shift = shifts.get(path, None if tokens.knows_frame_shift else shifts.get(None))
        size = sizes.get(path, None if tokens.spec.codes else sizes.get(None))
        sets.append(TokenSet(name, describe(tokens, shift, size), vectors.get(path), scores.get(path)))
    compare_tokens(sets, DataDir(args.data_dir), Phones(args.alignments, args.gmm), args.out_dir, Jobs(args.cmd))


if __name__ == "__main__":
    cli.run(main)
