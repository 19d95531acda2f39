#!/usr/bin/env python3
"""The time to import 6 minutes and an hour of MP3 in 3 s segments, and make_mfcc's memory on an hour in one file.

Time and memory are measured as in growth.py. Needs Linux and Kaldi. docs/benchmarks.md has the figures.
"""

import io
import tempfile
from pathlib import Path

import av
import numpy as np
import soundfile
from growth import cost

from espresso_ext import cli
from espresso_ext.runtime.files import write_lines

RATE = 44100


def minute_of_noise() -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.1, 60 * RATE).astype(np.float32)


def minute_of_mp3() -> bytes:
    """Bare MP3 frames with no header, so that copies can be joined into a longer file."""
    with av.open(file := io.BytesIO(), "w", "mp3", {"write_xing": "0", "id3v2_version": "0"}) as output:
        stream = output.add_stream("libmp3lame", RATE, layout="mono", bit_rate=128000)
        assert isinstance(stream, av.AudioStream)
        frame = av.AudioFrame.from_ndarray(minute_of_noise()[None], "flt", "mono")
        frame.rate = RATE
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def time_imports(folder: Path) -> None:
    mp3, seconds = minute_of_mp3(), []
    for minutes in (6, 60):
        (folder / f"{minutes}.mp3").write_bytes(mp3 * minutes)
        rows = (f"{minutes}.mp3,{start},{start + 3},yes" for start in range(0, 60 * minutes, 3))
        write_lines(folder / f"{minutes}.csv", ["path,start,end,text", *rows])
        seconds.append(cost(["utils/import_data.py", f"{minutes}.csv", f"segments{minutes}"], folder)[0])
        print(f"import_data, {minutes} minutes of MP3 in 3 s segments: {seconds[-1]:.1f} s", flush=True)
    print(f"The hour takes {seconds[1] / seconds[0]:.1f} times as long.")


def measure_mfccs(folder: Path) -> None:
    with soundfile.SoundFile(folder / "60.wav", "w", RATE, 1) as wav:
        wave = minute_of_noise()
        for _ in range(60):
            wav.write(wave)
    for kind in ("wav", "mp3"):
        (folder / kind).mkdir()
        write_lines(folder / kind / "wav.scp", [f"hour {folder}/60.{kind}"])
        write_lines(folder / kind / "utt2spk", ["hour hour"])
        seconds, megabytes = cost(["steps/make_mfcc.py", kind, f"mfcc-{kind}"], folder)
        print(f"make_mfcc, an hour of {kind.upper()} in one file: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


def main() -> None:
    cli.Parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        time_imports(Path(scratch))
        measure_mfccs(Path(scratch))


if __name__ == "__main__":
    cli.run(main)
