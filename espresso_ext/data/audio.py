"""Thread-safe audio reading. PCM and FLAC are read in place. Other audio is decoded once, to a temporary file."""

import math
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import numpy as np
import soxr
from cachetools import LRUCache, cached
from soundfile import LibsndfileError, SoundFile

from espresso_ext.runtime import reads
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.shell_words import files_named_in

MAX_OVERRUN = 0.5  # Seconds by which a segment may pass the end of its recording, as in Kaldi's extract-segments.
MAX_HOURS = 48
_BLOCK = 1 << 20
_CACHE_BYTES = 4 << 30
_LOCKS = [threading.Lock() for _ in range(1009)]  # Threads share a copy, so each seek and its read hold one of these.
_UNKNOWN_SIZE = 0x7FFF0000  # A program that streams a WAV puts about 2^31 or 2^32 in its header.
_MP3_TAG = re.compile(rb"ID3|TAG|APETAGEX|LYRICS|\0+$")  # Tags and padding, between the frames or after them.


@dataclass(frozen=True)
class Audio:
    """One utterance: a span in seconds of a file, of Kaldi's `archive:offset`, or of a command that ends in `|`."""

    utterance: str
    source: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None  # Counted from 0. With None, the channels are averaged.

    @classmethod
    def of_file(cls, utterance: str, file: Path) -> "Audio":
        """A file of any name. The name `a|` is stored as `a|/`, so that it is never run as a command."""
        return cls(utterance, f"{file}/" if str(file).endswith("|") else str(file))

    @property
    def is_command(self) -> bool:
        return self.source.endswith("|")

    @property
    def is_whole_file(self) -> bool:
        return not (self.is_command or self.start or self.end) and self.channel is None and Path(self.source).is_file()

    def is_plain(self) -> bool:
        return _open_in_place(self) is not None

    def open(self) -> SoundFile:
        """The whole recording, in a form that allows exact seeks."""
        return _open_in_place(self) or _copy(self)

    def header(self) -> tuple[int, int, int]:
        """The whole recording's sample count, rate and channel count."""
        sound = self.open()
        return sound.frames, sound.samplerate, sound.channels

    def duration(self) -> float:
        return self._span(sound := self.open())[1] / sound.samplerate

    def read(self, rate: int) -> np.ndarray:
        """Mono float32 samples at `rate`."""
        return np.concatenate(list(self.blocks(rate)))

    def blocks(self, rate: int, keep_int16: bool = False, sound: SoundFile | None = None) -> Iterator[np.ndarray]:
        """Mono samples in blocks, from `sound` if given. With `keep_int16`, unchanged 16-bit audio stays int16."""
        first, count = self._span(sound := sound or self.open())
        is_mixed = sound.channels > 1 and self.channel is None
        resampler = soxr.ResampleStream(sound.samplerate, rate, 1) if sound.samplerate != rate else None
        dtype = "int16" if keep_int16 and sound.subtype == "PCM_16" and not (is_mixed or resampler) else "float32"
        for done in range(0, max(count, 1), _BLOCK):
            try:
                with _LOCKS[id(sound) % len(_LOCKS)]:
                    sound.seek(first + done)
                    block = sound.read(size := min(_BLOCK, count - done), dtype, always_2d=True)
            except LibsndfileError as error:
                raise _error(self, f"is truncated or damaged ({error.error_string.rstrip('.')})") from None
            if len(block) < size:
                raise _error(self, f"is truncated: it gave {done + len(block)} of {count} samples")
            block = block.mean(axis=1) if is_mixed else np.ascontiguousarray(block[:, self.channel or 0])
            if not np.isfinite(block).all():
                raise _error(self, "holds samples that are NaN or infinite")
            yield resampler.resample_chunk(block, done + size == count) if resampler else block

    def identity(self) -> list[Any]:
        """The id, source, span, and the file's size and time. The source's files are recorded as the step's inputs."""
        files = files_named_in(self.source) if self.is_command else [_locate(self)[0]]
        for file in files:
            reads.note_recording(file)
        status = () if self.is_command else ((stat := files[0].stat()).st_size, stat.st_mtime_ns)
        return [self.utterance, self.source, self.start, self.end, *status, *({self.channel} - {None})]

    def _span(self, sound: SoundFile) -> tuple[int, int]:
        """The utterance's first sample and sample count."""
        samples, rate = sound.frames, sound.samplerate
        if (self.channel or 0) >= sound.channels:
            raise _error(self, f"has no channel {self.channel}: it has {sound.channels}, counted from 0")
        if (self.start and self.start >= samples / rate) or (self.end or 0) > samples / rate + MAX_OVERRUN:
            raise _error(self, f"lasts {samples / rate:.2f} s, short of the segment {self.start}-{self.end or 'end'}")
        first = round(self.start * rate)
        return first, (samples if self.end is None else min(round(self.end * rate), samples)) - first


def resampled(blocks: Iterable[np.ndarray], rate: int, target: int) -> Iterator[np.ndarray]:
    resampler = soxr.ResampleStream(rate, target, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def durations(audio: Mapping[str, Audio], rough: bool = False) -> dict[str, float]:
    """Each utterance's duration. With `rough`, nothing is decoded or run, and an unknown duration counts as 10 s."""
    seconds = {key: (each.end or each.start + 10) - each.start for key, each in audio.items()}
    for _, group in groupby(sorted(audio, key=lambda key: audio[key].source), lambda key: audio[key].source):
        first = audio[(keys := list(group))[0]]
        # A compressed file is not worth decoding for segments that all state their ends.
        is_exact = not rough and (first.is_command or any(audio[key].end is None for key in keys))
        if (sound := first.open() if is_exact else _open_in_place(first)) is not None:
            seconds |= {key: audio[key]._span(sound)[1] / sound.samplerate for key in keys}
    return seconds


def audio_ids(audio: Iterable[Audio]) -> tuple[str, str]:
    """Two fingerprints of the utterances: one without the files' folders, which survives a move, and one with them."""
    identities = [each.identity() for each in audio]
    moved = [[key, name if name.endswith("|") else name.rpartition("/")[2], *rest] for key, name, *rest in identities]
    return digest(moved), digest(identities)


def _error(audio: Audio, problem: str) -> EspressoError:
    remedy = "Restore the audio, correct its path (after a move, run stage 1 again), or remove the utterance."
    return EspressoError(f"utterance {audio.utterance}: {audio.source} {problem}.", remedy)


def _locate(audio: Audio) -> tuple[Path, int]:
    """The file, and the offset of the recording in it."""
    file, (archive, _, offset) = Path(audio.source), audio.source.rpartition(":")
    if file.is_file():
        return file, 0
    if offset.isdecimal() and Path(archive).is_file():
        return Path(archive), int(offset)
    raise _error(audio, "is missing" if file.is_absolute() else f"is missing from {Path.cwd()}")


def _open_in_place(audio: Audio) -> SoundFile | None:
    if audio.is_command:
        return None
    path, offset = _locate(audio)
    with path.open("rb", buffering=0) as file:
        if not (sound := _open_plain(audio, file, offset)) and offset:
            raise _error(audio, "is not the start of a PCM recording in that archive")
    return sound


def _open_plain(audio: Audio, file: IO[bytes], offset: int = 0) -> SoundFile | None:
    """The recording if it is PCM or FLAC of a stated length, or else None. A truncated file is an error."""
    if (head := os.pread(file.fileno(), 1024, offset)).startswith(b"OggS"):  # Ogg flags its last page.
        file.seek(max(file.seek(0, os.SEEK_END) - (1 << 16), 0))
        page = file.read().rpartition(b"OggS")[2]
        if len(page) < 23 or not page[1] & 4 or len(page) < 23 + page[22] + sum(page[23 : 23 + page[22]]):
            raise _error(audio, "is truncated: its last page is missing")
    if head.startswith((b"OggS", b"ID3", b"\xff")):  # libsndfile would print warnings about MP3 files.
        return None
    try:
        file.seek(offset)
        sound = SoundFile(os.dup(file.fileno()))
    except LibsndfileError:
        return None
    # libsndfile reads a truncated file without an error. It says so in its log or, for SPHERE, nowhere.
    chunk = "riff|Riff size" if sound.format in ("W64", "RF64") else "data|SSND|Data Size"
    sizes = re.search(rf"^\s*(?:{chunk})\s*: (\d+) \(should be (\d+)\)", sound.extra_info, re.MULTILINE)
    if sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_SIZE:
        raise _error(audio, f"is truncated: it has {sizes[2]} of {sizes[1]} bytes of audio")
    stated = re.match(rb"(?s)NIST.*?sample_count -i (\d+)", head)
    if stated and sound.frames < int(stated[1]) != sound.frames * sound.channels:  # Some corpora count all channels.
        raise _error(audio, f"is truncated: it has {sound.frames} of {int(stated[1])} samples")
    has_length = offset or 0 < sound.frames <= MAX_HOURS * 3600 * sound.samplerate
    return sound if has_length and re.fullmatch("PCM_.*|FLOAT|DOUBLE|[UA]LAW", sound.subtype) else None


@cached(
    LRUCache(_CACHE_BYTES, lambda copy: np.clip(4 * copy.frames * copy.channels, _CACHE_BYTES >> 8, _CACHE_BYTES)),
    key=lambda audio: (os.getpid(), audio.source, audio.is_command or _locate(audio)[0].stat().st_ctime_ns),
    condition=threading.Condition(),
)
def _copy(audio: Audio) -> SoundFile:
    """The recording in a temporary file, which lasts while it is cached or being read. The cache holds at most 256."""
    with tempfile.TemporaryFile(buffering=0) if audio.is_command else Path(audio.source).open("rb", 0) as file:
        if audio.is_command:
            shell = ["bash", "-o", "pipefail", "-c", audio.source.removesuffix("|")]
            done = subprocess.run(shell, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE)
            if done.returncode:
                said = done.stderr.decode(errors="replace").strip().split("\n")[-1]
                raise _error(audio, f"failed with status {done.returncode} ({said or 'and no message'})")
        return _open_plain(audio, file) or _decode(audio, file)


def _decode(audio: Audio, file: IO[bytes]) -> SoundFile:
    """FFmpeg's float32 samples of the first audio stream, end to end: gaps in the timestamps are ignored."""
    import av

    file.seek(0)
    try:
        # With no protocol allowed, a playlist cannot make FFmpeg open other files.
        container = av.open(file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore")
        with container, tempfile.TemporaryFile() as copy:
            stream, reached, first_byte = container.streams.audio[0], 0.0, math.inf
            codec, formats = stream.codec_context, set()
            # FFmpeg decodes all Opus at 48 kHz, but the header keeps the rate of the original.
            original = codec.name == "opus" and int.from_bytes((codec.extradata or b"")[12:16], "little")
            rate = original if original in (8000, 12000, 16000, 24000) else stream.rate
            converter, channels = av.AudioResampler("flt", None, rate, frame_size=1 << 16), stream.channels
            for packet in container.demux():
                if packet.size:
                    first_byte = min(first_byte, packet.pos or 0)
                    reached = max(reached, ((packet.pts or 0) + (packet.duration or 0)) * float(packet.time_base))
                if packet.stream is stream and not (packet.size and "mp3" in codec.name and _MP3_TAG.match(packet)):
                    for frame in stream.decode(packet):
                        formats.add((frame.rate, channels := frame.layout.nb_channels))
                        if len(formats) > 1:
                            raise _error(audio, "changes its sample rate or channels part way. Convert it to FLAC")
                        copy.writelines(block.to_ndarray().data for block in converter.resample(frame))
                if copy.tell() > MAX_HOURS * 3600 * rate * channels * 4:
                    raise _error(audio, f"is longer than the limit of {MAX_HOURS} hours")
            copy.writelines(block.to_ndarray().data for block in converter.resample(None))
            # Where no header states a length, FFmpeg guesses the one that the file's size and bit rate imply.
            stated, size = (container.duration or 0) / av.time_base, container.size - first_byte
            is_guess = math.isclose(stated * (stream.bit_rate or 0) / 8, size, rel_tol=1e-4, abs_tol=256)
            if reached < stated - 0.1 and not is_guess:
                raise _error(audio, f"is truncated: it has {reached:.2f} s of the {stated:.2f} s that it states")
            copy.seek(0)
            return SoundFile(os.dup(copy.fileno()), "r", rate, channels, "FLOAT", format="RAW")
    except (av.FFmpegError, ValueError, IndexError) as error:
        raise _error(audio, f"is truncated, damaged or not audio ({getattr(error, 'strerror', error)})") from None
