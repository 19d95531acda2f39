"""The GMM's features: 13 MFCCs with per-speaker mean normalisation, in one archive for each job."""

import subprocess
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import pairwise
from operator import itemgetter
from pathlib import Path

import numpy as np
import soundfile
from more_itertools import map_reduce

from espresso_ext.compute.windows import cut
from espresso_ext.data.audio import Audio, durations
from espresso_ext.data.datadir import DataDir, speaker_table
from espresso_ext.data.fingerprints import audio_id
from espresso_ext.data.tables import read_table, write_table
from espresso_ext.kaldi.programs import quote, require_kaldi
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import Fingerprint, digest, digest_files, read_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result, finished, read_record
from espresso_ext.runtime.sharding import split
from espresso_ext.stores.filling import describe

FRAME_SHIFT = 0.01
_FRAME_LENGTH = 0.025
_PIECE_FRAMES = 6000
"""Kaldi holds a whole waveform in memory, so a long utterance reaches it in pieces of this many frames."""


class Mfcc:
    """The output of `make_mfcc`. Steps that read it run one job for each of its parts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lengths = {
            utterance: int(frames)
            for utterance, frames in read_table(finished(path, "utt2num_frames", "the MFCCs", 2), "id frames").items()
        }
        record = read_record(path)
        self.id = Fingerprint(record["result"]["id"], [path / "utt2num_frames", *path.glob("feats.*")])
        self.sample_rate: int = record["result"]["sample_rate"]
        self.parts = [
            list(read_table(path / f"feats.{job}.scp", "id place"))
            for job in range(1, record["result"]["num_parts"] + 1)
        ]

    def pipe(self) -> str:
        """A command that writes this job's features, with deltas."""
        return f"add-deltas ark:- ark:- <{quote(self.path)}/feats.$JOB.ark"


def make_mfcc(data: DataDir, out_dir: Path, sample_rate: int, jobs: Jobs) -> Result:
    speakers = data.speakers()

    def build(out: Output) -> Result:
        require_kaldi()
        calls = [(audio, sample_rate, out.work, job) for job, audio in enumerate(_by_recording(data, jobs.nj), 1)]
        raw = {key: found for answer in jobs.call(out, compute_mfccs, calls) for key, found in answer.items()}
        lengths = {key: raw[key][0] for key in sorted(raw)}
        parts = _plan_archives(out, data, lengths, jobs.nj)
        write_table(out.work / ".utt2spk", {key: speakers[key] for key in raw})
        write_table(out.work / ".spk2utt", speaker_table({key: speakers[key] for key in raw}))
        for name, keys in [("all", lengths), *enumerate(parts, 1)]:
            write_table(out.work / f".raw.{name}.scp", {key: raw[key][1] for key in keys})
        jobs.shell(out, "cmvn", "compute-cmvn-stats --spk2utt=ark:.spk2utt scp:.raw.all.scp ark:.cmvn")
        script = """apply-cmvn --utt2spk=ark:.utt2spk ark:.cmvn scp:.raw.$JOB.scp ark:- |
  copy-feats --compress=true ark:- ark,scp:feats.$JOB.ark,feats.$JOB.scp"""
        jobs.shell(out, "normalise", script, len(parts))
        return _finish(out, data, lengths, len(parts), sample_rate)

    inputs = {"audio": data.audio_id(), "speakers": data.speakers_id()}
    return Output(out_dir, "make_mfcc", {"sample_rate": sample_rate}, inputs).make(build)


def subset_mfcc(data: DataDir, whole: Mfcc, out_dir: Path, num_parts: int) -> Result:
    """Copy the features of a subset from those of the whole set. As in Kaldi, they keep its speakers' means."""

    def build(out: Output) -> Result:
        listing = whole.path / "utt2audio"
        heard = read_table(listing, "id fingerprint") if listing.exists() else {}
        ours = _fingerprints(data)
        if others := [key for key in ours if key not in whole.lengths or heard.get(key, ours[key]) != ours[key]]:
            raise EspressoError(
                f"{whole.path} has no MFCCs of this audio of {data.path}: {some(others)}.",
                "Make the whole set's MFCCs again, or leave out --subset-of.",
            )
        lengths = {key: whole.lengths[key] for key in data.audio if whole.lengths[key]}
        parts, places = _plan_archives(out, data, lengths, num_parts), dict(_places(whole))
        for job, keys in enumerate(parts, 1):
            _copy_part({key: places[key] for key in keys}, out.work / f"feats.{job}.ark")
        return _finish(out, data, lengths, len(parts), whole.sample_rate)

    inputs = {"audio": digest([data.audio_id(), whole.id]), "speakers": data.speakers_id()}
    return Output(out_dir, "make_mfcc", {"sample_rate": whole.sample_rate}, inputs).make(build)


def _by_recording(data: DataDir, count: int) -> list[list[Audio]]:
    """Each job's utterances. A recording's segments follow one another in one job, so that it is decoded once."""
    lengths = durations(data.audio, rough=True)
    segments = map_reduce(lengths, lambda key: data.audio[key].source)
    seconds = {source: sum(map(lengths.__getitem__, keys)) for source, keys in segments.items()}
    return [[data.audio[key] for source in sources for key in segments[source]] for sources in split(seconds, count)]


def _plan_archives(out: Output, data: DataDir, lengths: dict[str, int], count: int) -> list[list[str]]:
    """Each archive's utterances. Archives of an interrupted run, which may have had more jobs, are removed."""
    if not lengths:
        raise EspressoError(f"no utterance of {data.path} is as long as one frame.", "Check its audio.")
    for stale in out.work.glob("feats.*"):
        stale.unlink()
    return split(lengths, count)


def _finish(out: Output, data: DataDir, lengths: dict[str, int], num_parts: int, sample_rate: int) -> Result:
    lengths = {key: lengths.get(key, 0) for key in data.audio}
    write_table(out.work / "utt2num_frames", lengths)
    write_table(out.work / "utt2audio", _fingerprints(data))
    identity = digest_files(*(out.work / f"feats.{job}.ark" for job in range(1, num_parts + 1)))
    facts = {"id": identity, "num_parts": num_parts, "sample_rate": sample_rate}
    return describe(lengths, f"MFCCs at {sample_rate} Hz") | facts


def _fingerprints(data: DataDir) -> dict[str, str]:
    return {key: audio_id([audio]) for key, audio in data.audio.items()}


def _places(mfcc: Mfcc) -> Iterator[tuple[str, tuple[Path, int, int]]]:
    """Each utterance's archive, and the byte range of its key and matrix there."""
    for job in range(1, len(mfcc.parts) + 1):
        archive = mfcc.path / f"feats.{job}.ark"
        listing = read_table(archive.with_suffix(".scp"), "id place")
        starts = [int(place.rpartition(":")[2]) - len(f"{key} ".encode()) for key, place in listing.items()]
        for key, (start, end) in zip(listing, pairwise([*starts, archive.stat().st_size]), strict=True):
            yield key, (archive, start, end)


def _copy_part(places: dict[str, tuple[Path, int, int]], archive: Path) -> None:
    """Copy the matrices byte for byte. Kaldi would compress them again, and lose precision."""
    listing = {}
    with archive.open("wb") as copy:
        for key, (source, start, end) in places.items():
            listing[key] = f"{archive.name}:{copy.tell() + len(key.encode()) + 1}"
            with source.open("rb") as file:
                file.seek(start)
                copy.write(file.read(end - start))
    write_table(archive.with_suffix(".scp"), listing)


def compute_mfccs(utterances: list[Audio], rate: int, folder: Path, job: int) -> dict[str, tuple[int, str]]:
    """Run Kaldi on the waveforms. Each utterance that has a frame gets its frame count and its entry for an scp."""
    options = [f"--sample-frequency={rate}", "--use-energy=false", "--dither=0"]
    command = ["compute-mfcc-feats", *options, "ark:-", f"ark,scp:.pieces.{job}.ark,.pieces.{job}.scp"]
    hop, lengths = int(FRAME_SHIFT * rate), Counter[str]()
    with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE, cwd=folder) as kaldi:
        assert kaldi.stdin
        for audio in utterances:
            # A frame spans two and a half hops, so pieces that overlap by two hops give each frame once.
            for piece, _ in cut(_dithered(audio, rate), hop, _PIECE_FRAMES, 1):
                if (frames := (len(piece) - int(_FRAME_LENGTH * rate)) // hop + 1) > 0:
                    soundfile.write(wav := BytesIO(), piece, rate, format="WAV")
                    kaldi.stdin.write(f"{audio.utterance} ".encode() + wav.getvalue())
                    lengths[audio.utterance] += frames
    if kaldi.returncode:
        raise SystemExit(kaldi.returncode)
    rows = (line.rsplit(" ", 1) for _, line in read_lines(folder / f".pieces.{job}.scp"))
    pieces = map_reduce(rows, itemgetter(0), itemgetter(1))
    return {
        key: (lengths[key], f"concat-feats {' '.join(own)} - |" if len(own) > 1 else own[0])
        for key, own in pieces.items()
    }


def _dithered(audio: Audio, rate: int) -> Iterator[np.ndarray]:
    """16-bit samples with dither. Kaldi's own dither would depend on the earlier utterances, and so on --nj."""
    random = np.random.default_rng(zlib.crc32(audio.utterance.encode()))
    for block in audio.blocks(rate):
        noise = random.standard_normal(len(block), np.float32)
        yield (block * 32768 + noise).round().clip(-32768, 32767).astype(np.int16)
