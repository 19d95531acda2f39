#!/usr/bin/env python3
"""Make GigaSpeech's data dirs from lhotse's manifests, which go to <data_dir>/local/manifests.

Punctuation tags are removed, and segments of silence, music or noise are left out. The corpus names no speakers, so
each recording counts as one speaker.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from espresso_ext import cli
from espresso_ext.data.corpora import make_manifests, read_part
from espresso_ext.data.corpora.gigaspeech import SUBSETS, training_text
from espresso_ext.data.datadir import Utterance, write_data_dir
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.runtime.extras import require_library
from espresso_ext.runtime.output import Result
from espresso_ext.runtime.ownership import publish_lines
from espresso_ext.runtime.values import whole_number


def listed_segments(listing: Path, parts: list[str]) -> dict[str, set[str]]:
    import ijson

    found: dict[str, set[str]] = {part: set() for part in parts}
    with listing.open("rb") as file:
        for segment in ijson.items(file, "audios.item.segments.item"):
            for part in parts:
                if f"{{{part}}}" in segment["subsets"]:
                    found[part].add(segment["sid"])
    if empty := [part for part in parts if not found[part]]:
        raise EspressoError(f"{listing} has no segments of {some(empty)}.", "Give the published file.")
    return found


def prepare_parts(corpus: Path, parts: list[str], nj: int, folder: Path) -> Result:
    """Run lhotse's recipe, and check its manifests against GigaSpeech.json.

    lhotse gives no error for a JSON file that is cut short, or for a segment that starts after its audio has ended.
    """
    from lhotse.recipes import prepare_gigaspeech

    require_library("speechcolab")
    require_library("ijson")
    listed = listed_segments(corpus / "GigaSpeech.json", parts)
    prepare_gigaspeech(corpus, folder, parts, nj)
    lost = [key for part in parts for key in listed[part] - {each.id for each in read_part(folder, "gigaspeech", part)}]
    warning = f"{len(lost)} segments lie outside their recordings, and are left out: {some(sorted(lost))}."
    return {"warnings": [warning] if lost else []}


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--subset", choices=SUBSETS, default="XS", help="the training set")
    parser.add_argument("--nj", type=whole_number(1, 1024), default=1, help="number of parallel processes")
    parser.add_argument("corpus_dir", type=Path)
    parser.add_argument("data_dir", type=Path)
    args = parser.parse_args()
    corpus, data, manifests = args.corpus_dir.absolute(), args.data_dir, args.data_dir / "local/manifests"
    if not (listing := corpus / "GigaSpeech.json").exists():
        raise EspressoError(f"{listing} is missing.", "Run stage 0, or give that file's folder as --corpus-dir.")
    sets = {"train": args.subset, "dev": "DEV", "test": "TEST"}
    parts, left_out = list(sets.values()), dict[str, str]()
    make_manifests(corpus, parts, [listing], lambda folder: prepare_parts(corpus, parts, args.nj, folder), manifests)

    def spoken(part: str) -> Iterator[Utterance]:
        for each in read_part(manifests, "gigaspeech", part):
            if (text := training_text(" ".join(each.words))) is None:
                left_out[each.id] = part
            else:
                yield replace(each, words=text.split(), speaker=each.segment[0] if each.segment else each.id)

    for name, part in sets.items():
        write_data_dir(data / name, spoken(part))
    publish_lines(data / "local/left_out.txt", (f"{key} {part}" for key, part in left_out.items()))
    if left_out:
        counts = ", ".join(f"{count} in {part}" for part, count in Counter(left_out.values()).items())
        warn(f"left out segments of silence, music or noise: {counts}. See {data / 'local/left_out.txt'}.")


if __name__ == "__main__":
    cli.run(main)
