#!/usr/bin/env python3
"""The most that the host allows a GPU: the real steps with an encoder that costs nothing.

Tokenizing is compared with decoding the same FLAC files or shards by soundfile, pyarrow and tarfile. Dumping WAV files
is compared with writing as many bytes. The peers have a thread on each of the same cores, and run both before and after
the step, in case the machine's speed drifts. The audio is in the page cache. Writing is timed to the page cache, and
then with fsync on both sides. A step's start-up is its time on one utterance, and is subtracted. All that grows with
the corpus counts, such as checking and hashing its files. Memory is the peak of the step's largest process.
Other work on the machine lowers the shares by the clock, and hardly those by processor time.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from io import BytesIO
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet
import soundfile

from espresso_ext import cli, open_store
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.quantizers.kmeans import KMeans
from espresso_ext.runtime.files import write_lines
from espresso_ext.runtime.home import ROOT
from espresso_ext.runtime.launcher import available_cores

RATE, FILES_IN_A_SHARD = 16000, 150


def write_audio(folder: Path, suffix: str, count: int, mean_seconds: float) -> list[Path]:
    """Resonant noise, which FLAC compresses and decodes as it does speech. Lengths vary by 30% either way."""
    random, lags = np.random.default_rng(0), np.arange(40)
    noise = np.convolve(random.normal(0, 150, round(3 * mean_seconds * RATE)), 0.9**lags * np.cos(0.3 * lags))
    files = [folder / f"{number}.{suffix}" for number in range(count)]
    for file, seconds in zip(files, mean_seconds * random.uniform(0.7, 1.3, count), strict=True):
        soundfile.write(file, noise[random.integers(len(noise) // 2) :][: int(seconds * RATE)].astype(np.int16), RATE)
    return files


def write_corpus(folder: Path, kind: str, files: list[Path], copies: int) -> Path:
    """A data dir or a folder of shards, with `copies` hard links to each file or shard."""
    folder.mkdir()
    if kind == "files":
        links = {folder / f"{copy}-{file.name}": file for copy in range(copies) for file in files}
        write_lines(folder / "wav.scp", sorted(f"{link.stem} {link}" for link in links))
    else:
        shard = folder.with_suffix(f".{kind}")
        if kind == "parquet":
            rows = [{"audio": {"bytes": file.read_bytes(), "path": file.name}, "text": "A TEXT"} for file in files]
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), shard, row_group_size=100)
        else:
            with tarfile.open(shard, "w", format=tarfile.USTAR_FORMAT) as tar:
                for file in files:
                    for name, content in {file.name: file.read_bytes(), f"{file.stem}.txt": b"A TEXT"}.items():
                        member = tarfile.TarInfo(name)
                        member.size = len(content)
                        tar.addfile(member, BytesIO(content))
        links = {folder / f"{copy:05d}.{kind}": shard for copy in range(copies)}
    for link, file in links.items():
        link.hardlink_to(file)
    return folder


def write_encoder(folder: Path, dim: int) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "wav2vec2", "hidden_size": dim}))
    (folder / "preprocessor_config.json").write_text('{"do_normalize": true}')
    (folder / "model.safetensors").touch()
    return folder


def run_step(step: str, *arguments: object) -> tuple[np.ndarray, float]:
    """The seconds by the clock and of the processors, and the gigabytes."""
    command = [sys.executable, "-c", "import free_encoder; free_encoder.main()", ROOT / "steps" / step]
    command += ["--device", "cpu", "--precision", "bf16", *arguments]
    path = os.pathsep.join([str(Path(__file__).absolute().parent), str(ROOT)])
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONPATH": path}
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, step)
    return np.array([time.perf_counter() - start, usage.ru_utime + usage.ru_stime]), usage.ru_maxrss * 1024 / 1e9


def on_all_cores(function: Callable[[Any], object], items: Iterable[Any]) -> np.ndarray:
    """The seconds by the clock and of the processors."""
    start = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(available_cores()) as pool:
        list(pool.map(function, items))
    return np.array([time.perf_counter(), time.process_time()]) - start


def decode(file: Path) -> None:
    """Decode a FLAC file, or all those in a shard."""
    if file.suffix == ".parquet":
        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(8, use_threads=False):
            for row in batch.to_pylist():
                soundfile.read(BytesIO(row["audio"]["bytes"]), dtype="int16")
    elif file.suffix == ".tar":
        with tarfile.open(file) as tar:
            for member in tar:
                if member.name.endswith(".flac") and (content := tar.extractfile(member)):
                    soundfile.read(BytesIO(content.read()), dtype="int16")
    else:
        soundfile.read(file, dtype="int16")


def write(source: np.ndarray, size: int, file: Path) -> None:
    with file.open("wb") as opened:
        opened.writelines(chunk.data for chunk in islice(cycle(source), size // source.shape[1]))


def sync(file: Path) -> None:
    with file.open("rb") as opened:
        os.fsync(opened.fileno())


def write_alone(folder: Path, size: int) -> np.ndarray:
    source = np.random.default_rng(0).integers(256, size=(96, 1 << 19), dtype=np.uint8)
    files = [folder / f"{core}.raw" for core in range(available_cores())]
    return finish(files, on_all_cores(partial(write, source, size // len(files)), files))


def finish(files: list[Path], seconds: np.ndarray) -> np.ndarray:
    """Sync and delete files that took so long to write. Returns those times for each byte, and the time with fsync."""
    size, synced = sum(file.stat().st_size for file in files), seconds[0] + on_all_cores(sync, files)[0]
    for file in files:
        file.unlink()
    return np.append(seconds, synced) / size


def measure_tokenizing(folder: Path, hours: float, mean_seconds: float) -> Iterator[str]:
    unit = 2 * available_cores()  # Each half of the peer's run gives every core the same number of shards.
    copies = unit * max(1, round(hours * 3600 / mean_seconds / FILES_IN_A_SHARD / unit))
    files = write_audio(folder, "flac", FILES_IN_A_SHARD, mean_seconds)
    seconds = copies * sum(soundfile.info(file).duration for file in files)
    quantizer = KMeans({"codebooks": np.array([[[0], [1]]], np.float32)}, "cpu")
    quantizer.features = Checkpoint.open(str(write_encoder(folder / "narrow", 1))).spec(9)
    with redirect_stdout(None):  # In a script, saving prints a line.
        quantizer.save(folder / "kmeans")
    yield f"tokenize_audio.py on {seconds / 3600:.1f} hours of FLAC (target: 80%)"
    yield "| from | times real time | decoding alone | share | by processor time | start-up, s |\n" + "|---" * 6 + "|"
    for kind in ("files", "parquet", "tar"):
        step = partial(run_step, "tokenize_audio.py", *([] if kind == "files" else ["--id-column", "position"]))
        one = write_corpus(folder / f"one-{kind}", kind, files[:1], 1)
        whole = write_corpus(folder / f"all-{kind}", kind, files, copies)
        start_up, _ = step(folder / "kmeans", one, one.with_suffix(".tokens"))
        inputs = [file for file in whole.iterdir() if file.name != "wav.scp"]
        alone = on_all_cores(decode, inputs[::2])
        spent = step(folder / "kmeans", whole, whole.with_suffix(".tokens"))[0] - start_up
        alone += on_all_cores(decode, inputs[1::2])
        assert len(open_store(whole.with_suffix(".tokens"))) == copies * len(files)
        speeds, shares = seconds / np.array([spent[0], alone[0]]), alone / spent
        yield "| {} | {:,.0f} | {:,.0f} | {:.0%} | {:.0%} | {:.1f} |".format(kind, *speeds, *shares, start_up[0])


def measure_dumping(counts: list[int], folder: Path, gigabytes: float, mean_seconds: float) -> Iterator[str]:
    encoder, files = write_encoder(folder / "wide", 768), write_audio(folder, "wav", 20, mean_seconds)
    one = write_corpus(folder / "one", "files", files[:1], 1)
    yield f"dump_features.py to {gigabytes:g} GB of float32 (targets: 70%, and 2 GB of memory)"
    yield "| layers | GB/s | writing alone | share | by processor time | with fsync | memory, GB |\n" + "|---" * 7 + "|"
    for count in counts:
        layers, out = ",".join(str(1 + each) for each in range(count)), folder / f"out-{count}"
        step = partial(run_step, "dump_features.py", "--encoder", encoder, "--layer", layers)
        copies = max(1, round(gigabytes * 1e9 / (len(files) * mean_seconds * 50 * count * 768 * 4)))
        data = write_corpus(folder / f"in-{count}", "files", files, copies)
        before = write_alone(folder, round(gigabytes * 1e9))
        start_up, _ = step(one, out / "one/{layer}")
        spent, memory = step(data, out / "all/{layer}")
        ours = finish(list(out.glob("all/*/*.bin")), spent - start_up)
        alone = (before + write_alone(folder, round(gigabytes * 1e9))) / 2
        shares = "{:.0%} | {:.0%} | {:.0%}".format(*alone / ours)
        yield f"| {count} | {1e-9 / ours[0]:.2f} | {1e-9 / alone[0]:.2f} | {shares} | {memory:.2f} |"


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--hours", type=cli.from_zero, default=8, help="the audio to tokenize; 0 skips that")
    parser.add_argument(
        "--gigabytes", type=cli.from_zero, default=12, help="the features to write in TMPDIR; 0 skips that"
    )
    parser.add_argument("--seconds", type=cli.above_zero, default=12, help="an utterance's mean length")
    parser.add_argument("--layers", type=cli.positive, nargs="+", default=[12, 1], help="how many to dump in each run")
    args = parser.parse_args()
    print(f"{available_cores()} cores, utterances of {args.seconds:g} s")
    for measure, size in ((measure_tokenizing, args.hours), (partial(measure_dumping, args.layers), args.gigabytes)):
        with tempfile.TemporaryDirectory() as folder:
            for line in measure(Path(folder), size, args.seconds) if size else ():
                print(line, flush=True)


if __name__ == "__main__":
    cli.run(main)
