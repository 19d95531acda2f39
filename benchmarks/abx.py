#!/usr/bin/env python3
"""Compare our ABX errors and time with fastabx's, on the same items. See docs/benchmarks.md.

fastabx needs Python 3.12, so it runs in an environment of its own. It refuses an item in which no frame is centred, so
such items are left out on both sides.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from espresso_ext import cli, open_store
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.phones import Phones
from espresso_ext.runtime.files import write_lines
from espresso_ext.runtime.values import frame_shift, whole_number
from espresso_ext.token_metrics import dtw
from espresso_ext.token_metrics.abx import CONDITIONS, AbxTest
from espresso_ext.token_metrics.items import Item, choose_items, item_lines
from espresso_ext.token_metrics.token_sets import TokenSet

Frames = dict[str, np.ndarray]


def ours(items: list[Item], frames: Frames, shift: float, distance: str) -> list[float]:
    started, cut = time.process_time(), [item.frames(frames[item.utterance], shift) for item in items]
    if distance == "angular":
        errors = AbxTest(items).errors(list(map(dtw.unit_length, cut)), dtw.angles)
    else:
        errors = AbxTest(items).errors(cut, dtw.differing_codes)
    return [*(errors[condition].value for condition in CONDITIONS), time.process_time() - started]


def theirs(items: list[Item], frames: Frames, shift: float, distance: str, python: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        write_lines(Path(folder) / "abx.item", item_lines(items))
        for key, each in frames.items():
            np.save(f"{folder}/{key}.npy", each)
        command = [str(python), str(Path(__file__).with_name("fastabx_peer.py")), folder, f"{1 / shift:g}", distance]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def fits(item: Item, num_frames: int, shift: float) -> bool:
    centres = ((np.arange(num_frames + 1) + 0.5) * shift).round(6)
    is_inside = (item.onset <= centres) & (centres <= item.offset)
    return bool(is_inside.any() and not is_inside[-1])


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--python", type=Path, required=True, help="an interpreter that has fastabx")
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_alignments(required=True)
    parser.add_argument("--speakers", type=whole_number(2, 10), default=4, help="how many; all their pairs are scored")
    parser.add_argument("--frame-shift", type=frame_shift, help="for another tool's tokens")
    parser.add_argument("--vectors", type=Path, help="as for compare_tokens.py")
    parser.add_argument("tokens", type=Path)
    args = parser.parse_args()
    tokens, phones = open_store(args.tokens, frame_shift=args.frame_shift), Phones(args.alignments, args.gmm)
    speakers, shift = DataDir(args.data_dir).speakers(), tokens.spec.frame_shift
    kept = sorted(set(speakers.values()))[: args.speakers]
    speakers = {key: speaker for key, speaker in speakers.items() if speaker in kept and phones.lengths.get(key)}
    codes = {key: tokens.read(key).astype(np.int32) for key in speakers}
    items = [item for item in choose_items(phones, speakers) if fits(item, len(codes[item.utterance]), shift)]
    kinds = {"identical" if tokens.width == 1 else "hamming": codes}
    size = 1 + max(int(each.max()) for each in codes.values())
    if decode := TokenSet("", tokens, args.vectors, None).load_decoder(size):
        kinds["angular"] = {key: decode(each) for key, each in codes.items()}
    print(f"{len(items)} items\ndistance   program   within   across  seconds")
    for distance, frames in kinds.items():
        test = (items, frames, shift, distance)
        for program, found in (("ours", ours(*test)), ("fastabx", theirs(*test, args.python))):
            print("{:<10} {:<7} {:8.3f} {:8.3f} {:8.1f}".format(distance, program, *found), flush=True)


if __name__ == "__main__":
    cli.run(main)
