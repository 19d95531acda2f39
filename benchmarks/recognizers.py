#!/usr/bin/env python3
"""Recognizers side by side, from audio to words: a student beside its teacher's pipeline, or ours and faster-whisper.

Loading, with a first call, is timed apart. The systems take turns, and each one's median round counts. The peer's text
is scored as score_transcripts.py would. A second table compares single calls on the clips nearest to 3 s with a batch
of the same clips. The figures are in egs/speechocean762/RESULTS.md.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import soundfile

from espresso_ext import Recognizer, cli
from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import DataDir
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.launcher import available_cores
from espresso_ext.scoring.respelling import Respeller
from espresso_ext.scoring.wer import Errors, Transcripts

Value = TypeVar("Value")
System = Callable[[Mapping[str, Audio]], Transcripts]
_CLIPS, _CLIP_SECONDS = 40, 3


def timed(work: Callable[[], Value]) -> tuple[float, Value]:
    start = time.perf_counter()
    value = work()
    return time.perf_counter() - start, value


class Ours:
    def __init__(self, name: str) -> None:
        self.recognizer = Recognizer.load(name)

    def __call__(self, audio: Mapping[str, Audio]) -> Transcripts:
        return {key: each.text.split() for key, each in self.recognizer.recognize(audio).items()}


class Peer:
    def __init__(self, args: Any, files: Mapping[str, str], references: Transcripts, stack: ExitStack) -> None:
        script = Path(__file__).with_name("faster_whisper_peer.py")
        command = map(str, [args.peer_python, script, args.peer, args.language, args.peer_beam, available_cores()])
        process = subprocess.Popen(list(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._process, self._files, self._references = stack.enter_context(process), files, references
        self._respell = Respeller(references.values(), args.language)
        self._answer()

    def __call__(self, audio: Mapping[str, Audio]) -> Transcripts:
        print(json.dumps([self._files[key] for key in audio]), file=self._process.stdin, flush=True)
        texts = zip(audio, json.loads(self._answer()), strict=True)
        return {key: self._respell(text, self._references[key]) for key, text in texts}

    def _answer(self) -> str:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise EspressoError("the peer has stopped.", "Give a --peer-python that has faster-whisper.")
        return line


def single_calls(recognizer: Recognizer, clips: Mapping[str, Audio], rounds: int) -> str:
    """A table row's cells: the milliseconds of a call and of a batch's share, and their ratios on two clocks."""

    def cost(batches: list[Mapping[str, Audio]]) -> tuple[float, float]:
        start = time.process_time()
        seconds, _ = timed(lambda: list(map(recognizer.recognize, batches)))
        return seconds, time.process_time() - start

    alone, together = np.median([[cost([{k: v} for k, v in clips.items()]), cost([clips])] for _ in range(rounds)], 0)
    wall, processor = alone / together
    return f"{1000 * alone[0] / len(clips):.0f} | {1000 * together[0] / len(clips):.0f} | {wall:.2f} | {processor:.2f}"


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--rounds", type=cli.positive, default=3, help="timed passes over the data")
    parser.add_argument("--peer", help="a Whisper model such as openai/whisper-small, or its CTranslate2 folder")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has faster-whisper")
    parser.add_argument("--peer-beam", type=cli.positive, default=1, help="1 is fastest; faster-whisper's default is 5")
    parser.add_argument("--language", default="en", help="the language in which the peer writes")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("models", nargs="+", help="their folders after stage 8; all are compared with the first system")
    args = parser.parse_args()
    data = DataDir(args.data_dir)
    references, durations = data.text(), data.durations()
    clips = {
        key: data.audio[key] for key in sorted(durations, key=lambda key: abs(durations[key] - _CLIP_SECONDS))[:_CLIPS]
    }
    with ExitStack() as stack:
        loaders: dict[str, Callable[[], System]] = {name: partial(Ours, name) for name in args.models}
        if args.peer:
            scratch = stack.enter_context(tempfile.TemporaryDirectory())
            files = {key: f"{scratch}/{number}.wav" for number, key in enumerate(data.audio)}
            for key, file in files.items():
                soundfile.write(file, data.audio[key].read(16000), 16000)
            loaders = {f"faster-whisper, {args.peer}": partial(Peer, args, files, references, stack)} | loaders
        loading, systems = zip(*map(timed, loaders.values()), strict=True)
        first_calls = [timed(partial(system, dict(list(clips.items())[:2])))[0] for system in systems]
        rounds = [[timed(partial(system, data.audio)) for system in systems] for _ in range(args.rounds)]
    times = np.median([[seconds for seconds, _ in each] for each in rounds], 0)
    print(f"{sum(durations.values()):.0f} s of audio, on {available_cores()} cores\n")
    print("| system | seconds to load | times real time | times the first | WER |\n|---|---|---|---|---|")
    for name, load, spent, (_, heard) in zip(loaders, np.add(loading, first_calls), times, rounds[0], strict=True):
        speeds = f"{sum(durations.values()) / spent:.1f} | {times[0] / spent:.2f}"
        print(f"| {name} | {load:.1f} | {speeds} | {Errors.count(references, heard).wer:.1f} |", flush=True)
    print("\n| system | ms for a call | its share of a batch | ratio | ratio in CPU time |\n|---|---|---|---|---|")
    for name, system in zip(loaders, systems, strict=True):
        if isinstance(system, Ours):
            print(f"| {name} | {single_calls(system.recognizer, clips, args.rounds)} |")


if __name__ == "__main__":
    cli.run(main)
