"""Reading audio. Kaldi never opens a recording: all of it comes through here."""

import io
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import soundfile
import soxr

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest

MAX_OVERRUN = 0.5
"""Seconds by which a segment may pass the end of its recording, as in Kaldi's extract-segments."""
MAX_HOURS = 48
"""Of a recording."""
FOR_FFMPEG = frozenset({".3gp", ".aac", ".amr", ".m4a", ".m4b", ".mka", ".mkv", ".mov", ".mp4", ".webm", ".wma", ".wv"})
SUFFIXES = FOR_FFMPEG | {
    ".aif",
    ".aiff",
    ".au",
    ".caf",
    ".flac",
    ".mp3",
    ".oga",
    ".ogg",
    ".opus",
    ".sph",
    ".w64",
    ".wav",
}

# Naming the containers keeps ffmpeg from playlists, which would have it open other files.
_CONTAINERS = "aac,amr,asf,matroska,mov,nistsphere,ogg,wav,wv"
_UNREADABLE = re.compile("not recognised|unimplemented|unsupported|unknown format", re.IGNORECASE)
_BLOCK = 1 << 20
_UNKNOWN_SIZE = 0x7FFF0000  # A program that streams a WAV puts about 2^31 or 2^32 in its header.


@dataclass(frozen=True)
class Audio:
    """One utterance: a file or a shell command that ends in `|`, and a stretch of it in seconds."""

    utterance: str
    source: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    """Counted from 0. With none, the channels are averaged."""

    @classmethod
    def of_file(cls, utterance: str, file: Path) -> "Audio":
        """A file, whatever its name: `a|` is spelt `a|/`, which no shell is given and `Path` reads as `a|`."""
        return cls(utterance, f"{file}/" if str(file).endswith("|") else str(file))

    @property
    def is_command(self) -> bool:
        return self.source.endswith("|")

    @property
    def is_whole_file(self) -> bool:
        return not (self.is_command or self.start or self.end) and self.channel is None

    def duration(self) -> float:
        """Seconds, after every check that needs no decoding."""
        with self._open() as (file, _, count):
            return count / file.samplerate

    def header(self) -> tuple[int, int, int]:
        """The whole recording's samples, rate and channels."""
        with self._open() as (file, _, _):
            return file.frames, file.samplerate, file.channels

    def span(self, samples: int, rate: int) -> tuple[int, int]:
        """Its first sample and its count of them, in a recording of that many."""
        duration = samples / rate
        if self.end is not None and (self.start >= duration or self.end > duration + MAX_OVERRUN):
            raise self._error(f"lasts {duration:.2f} s, short of the segment {self.start}-{self.end}")
        first = round(self.start * rate)
        return first, (samples if self.end is None else min(round(self.end * rate), samples)) - first

    def read(self, rate: int) -> np.ndarray:
        """Mono float32 samples at `rate`."""
        return np.concatenate(list(self.blocks(rate)))

    def blocks(self, rate: int) -> Iterator[np.ndarray]:
        """The same, a bounded number at a time. There is at least one block."""
        with self._open() as (file, first, count):
            if first and count:
                file.seek(first)
            # soundfile would seek after every read, and an MP3 decoder that seeks garbles its next frames.
            file.seekable = lambda: False
            resampler, done = soxr.ResampleStream(file.samplerate, rate, 1), 0
            for start in range(0, max(count, 1), _BLOCK):
                samples = file.read(min(_BLOCK, count - start), dtype="float32")
                if file.channels > 1:
                    samples = samples.mean(axis=1) if self.channel is None else samples[:, self.channel].copy()
                done, is_last = done + len(samples), start + _BLOCK >= count
                # An MP3's header gives its length only to a few frames.
                if is_last and done < count - (4608 if file.format == "MP3" else 0):
                    raise self._error(f"is truncated: it gave {done} of {count} samples")
                if not np.isfinite(samples).all():
                    raise self._error("holds samples that are NaN or infinite")
                yield samples if file.samplerate == rate else resampler.resample_chunk(samples, is_last)

    def identity(self) -> list[Any]:
        """Changes when the audio does, without reading it."""
        status = () if self.is_command else ((stat := self._file().stat()).st_size, stat.st_mtime_ns)
        channel = () if self.channel is None else (self.channel,)
        return [self.utterance, self.source, self.start, self.end, *status, *channel]

    @contextmanager
    def _open(self) -> Iterator[tuple[soundfile.SoundFile, int, int]]:
        """The recording, with the first sample and the sample count of this utterance."""
        try:
            with self._sound_file() as file:
                self._check_length(file)
                if file.frames > MAX_HOURS * 3600 * file.samplerate:
                    raise self._error(f"states no length, or one past the limit of {MAX_HOURS} hours")
                if (self.channel or 0) >= file.channels:
                    raise self._error(f"has no channel {self.channel}: it has {file.channels}, counted from 0")
                yield file, *self.span(file.frames, file.samplerate)
        except soundfile.LibsndfileError as error:
            raise self._error(f"is truncated, damaged or not audio ({error.error_string.rstrip('.')})") from None
        except subprocess.CalledProcessError as error:
            said = error.stderr.decode(errors="replace").strip().split("\n")[-1]
            raise self._error(f"failed with status {error.returncode} ({said or 'and no message'})") from None

    def _sound_file(self) -> soundfile.SoundFile:
        if self.is_command:
            return soundfile.SoundFile(io.BytesIO(_run(self.source)))
        file = self._file()
        try:
            return soundfile.SoundFile(file)
        except soundfile.LibsndfileError as error:
            needs_ffmpeg = file.suffix.lower() in FOR_FFMPEG or "unimplemented" in error.error_string
            if needs_ffmpeg and not shutil.which("ffmpeg"):
                raise EspressoError(
                    f"utterance {self.utterance}: {self.source} is in a format that needs ffmpeg.",
                    "Install ffmpeg, with your system's package manager or from conda-forge.",
                ) from None
            may_help = (needs_ffmpeg or _UNREADABLE.search(error.error_string)) and shutil.which("ffmpeg")
            if may_help and (decoded := _decode(file.absolute(), file.stat().st_mtime_ns)):
                return soundfile.SoundFile(decoded.name)
            raise

    def _check_length(self, file: soundfile.SoundFile) -> None:
        """libsndfile reads a cut file short without an error. It says so in its log or, for SPHERE, nowhere."""
        chunk = "riff|Riff size" if file.format in ("W64", "RF64") else "data|SSND|Data Size"
        sizes = re.search(rf"^\s*(?:{chunk})\s*: (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        if sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_SIZE:
            raise self._error(f"is truncated: it has {sizes[2]} of {sizes[1]} bytes of audio")
        if re.search("lacks an end-of-stream bit|ended unexpectedly", file.extra_info):
            raise self._error("is truncated: its last page is missing")
        if file.format == "NIST" and not self.is_command:
            with self._file().open("rb") as raw:
                stated = re.search(rb"sample_count -i (\d+)", raw.read(1024))
            # Some corpora count the samples of all channels.
            if stated and file.frames < int(stated[1]) != file.frames * file.channels:
                raise self._error(f"is truncated: it has {file.frames} of {int(stated[1])} samples")

    def _file(self) -> Path:
        if not Path(self.source).is_file():
            raise self._error("is missing" + ("" if Path(self.source).is_absolute() else f" from {Path.cwd()}"))
        return Path(self.source)

    def _error(self, problem: str) -> EspressoError:
        return EspressoError(
            f"utterance {self.utterance}: {self.source} {problem}.",
            "Restore the audio, correct its path (stage 1 does, after a move), or remove the utterance from its list.",
        )


def resampled(blocks: Iterable[np.ndarray], rate: int, target: int) -> Iterator[np.ndarray]:
    resampler = soxr.ResampleStream(rate, target, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def durations(audio: Mapping[str, Audio]) -> dict[str, float]:
    """Each one's `duration`. A recording is opened once, however many segments it has."""
    headers: dict[str, tuple[int, int, int]] = {}
    seconds = {}
    for key, each in audio.items():
        samples, rate, _ = headers[each.source] = headers.get(each.source) or each.header()
        seconds[key] = each.span(samples, rate)[1] / rate
    return seconds


def audio_ids(audio: Iterable[Audio]) -> tuple[str, str]:
    """A fingerprint that holds when the files are moved, and one that has their folders in it too."""
    identities = [each.identity() for each in audio]
    moved = [[key, name if name.endswith("|") else name.rpartition("/")[2], *rest] for key, name, *rest in identities]
    return digest(moved), digest(identities)


@lru_cache(maxsize=1)
def _decode(file: Path, modified: int) -> IO[bytes] | None:
    """A temporary file with ffmpeg's reading of it, which lasts while it is cached. None if ffmpeg finds any fault."""
    copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
    reading = ["-v", "error", "-xerror", "-format_whitelist", _CONTAINERS, "-i", f"file:{file}"]
    command = [
        "ffmpeg",
        "-nostdin",
        "-y",
        *reading,
        "-map",
        "0:a:0",
        "-c:a",
        "pcm_f32le",
        "-f",
        "caf",
        f"file:{copy.name}",
    ]
    done = subprocess.run(command, capture_output=True)
    return None if done.returncode or done.stderr else copy


@lru_cache(maxsize=1)  # A recording's segments usually follow one another.
def _run(command: str) -> bytes:
    shell = ["bash", "-o", "pipefail", "-c", command.removesuffix("|")]
    return subprocess.run(shell, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout
