"""Thread-safe audio reading. PCM and FLAC are read in place.

Seeking in compressed audio is not exact, so such a recording is decoded whole, once, to a temporary file. Each segment
then equals the same slice of it.
"""

import ctypes
import errno
import io
import math
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import soxr
from cachetools import LRUCache, cached
from soundfile import LibsndfileError, SoundFile

from espresso_ext.data.samples import BLOCK, FAINT, mix_down, peak, scale_problem
from espresso_ext.runtime.errors import EspressoError

MAX_OVERRUN = 0.5  # Seconds by which a segment may pass the end of its recording, as in Kaldi's extract-segments.
MAX_HOURS = 48
_CACHE_BYTES = 4 << 30
_LOCKS = [threading.Lock() for _ in range(1009)]  # Threads share a copy, so each seek and its read hold one of these.
_UNKNOWN_SIZE = 0x7FFF0000  # A program that streams a WAV puts about 2^31 or 2^32 in its header.
_MP3_TAG = re.compile(rb"ID3|TAG|APETAGEX|LYRICS|\0+$")  # Tags and padding, between the frames or after them.
_SPHERE_COUNT = re.compile(rb"NIST.*?sample_count -i (\d+)", re.DOTALL)
_is_file = os.path.isfile  # Path.is_file raises for a name that is too long, or in a folder that may not be entered.
_memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None)  # conda's Python lacks os.memfd_create.
_PLAIN_SUBTYPE = re.compile("PCM_.*|FLOAT|DOUBLE|ULAW|ALAW")


class BadAudio(EspressoError):
    """A fault of one recording, and not of the machine that reads it."""


@dataclass(frozen=True)
class Audio:
    """One utterance: a span in seconds of a file, of Kaldi's `archive:offset`, or of a command that ends in `|`."""

    utterance: str
    source: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None  # Counted from 0. With None, the channels are mixed.

    @classmethod
    def of_file(cls, utterance: str, file: Path) -> "Audio":
        """A file of any name. The name `a|` is stored as `a|/`, so that it is never run as a command."""
        return cls(utterance, f"{file}/" if str(file).endswith("|") else str(file))

    @property
    def is_command(self) -> bool:
        return self.source.endswith("|")

    @property
    def is_whole_file(self) -> bool:
        return not (self.is_command or self.start or self.end) and self.channel is None and _is_file(self.source)

    def exists(self) -> bool:
        return self.is_command or _is_file(Path(self.source)) or _is_file(re.sub(r":\d+$", "", self.source))

    def is_plain(self) -> bool:
        return _open_in_place(self) is not None

    def locate(self) -> tuple[Path, int]:
        """The file, and the offset of the recording in it."""
        file, (archive, _, offset) = Path(self.source), self.source.rpartition(":")
        if _is_file(file):
            return file, 0
        if offset.isdecimal() and _is_file(archive):
            return Path(archive), int(offset)
        raise _error(self, "is missing" if file.is_absolute() else f"is missing from {Path.cwd()}")

    def open(self) -> SoundFile:
        """The whole recording, in a form that allows exact seeks."""
        return _open_in_place(self) or _copy(self)

    def header(self) -> tuple[int, int, int]:
        """The whole recording's sample count, rate and channel count."""
        sound = self.open()
        return sound.frames, sound.samplerate, sound.channels

    def duration(self) -> float:
        sound = self.open()
        return len(self._span(sound)) / sound.samplerate

    def read(self, rate: int) -> np.ndarray:
        """Mono float32 samples at `rate`."""
        return np.concatenate(list(self.blocks(rate)))

    def blocks(self, rate: int, keep_int16: bool = False) -> Iterator[np.ndarray]:
        """Mono samples in blocks. With `keep_int16`, 16-bit audio that needs no mixing or resampling stays int16."""
        sound = self.open()
        span = self._span(sound)
        is_mixed = sound.channels > 1 and self.channel is None
        resampler = soxr.ResampleStream(sound.samplerate, rate, 1) if sound.samplerate != rate else None
        dtype = "int16" if keep_int16 and sound.subtype == "PCM_16" and not (is_mixed or resampler) else "float32"
        left = len(span)
        for block in self._stored(sound, span, dtype):
            block, left = block if self.channel is None else block[:, [self.channel]], left - len(block)
            if sound.subtype != "PCM_16":
                self._check_scale(sound, block)
            block = mix_down(block) if is_mixed else block[:, 0]
            yield resampler.resample_chunk(block, last=not left) if resampler else block

    def _stored(self, sound: SoundFile, span: range, dtype: str) -> Iterator[np.ndarray]:
        """Blocks of [samples, channels]. Empty audio gives one empty block."""
        for first in span[::BLOCK] or [span.start]:
            size = min(BLOCK, span.stop - first)
            try:
                with _LOCKS[id(sound) % len(_LOCKS)]:
                    if sound.tell() != first:  # In FLAC, every seek decodes a block.
                        sound.seek(first)
                    block = sound.read(size, dtype, always_2d=True)
            except LibsndfileError as error:
                raise _error(self, f"is truncated or damaged ({error.error_string.rstrip('.')})") from None
            if len(block) < size:
                raise _error(self, f"is truncated: it gave {first + len(block)} of {sound.frames} samples")
            yield block

    def _check_scale(self, sound: SoundFile, block: np.ndarray) -> None:
        """A faint block is only a pause if the recording is louder elsewhere."""
        if problem := scale_problem(block):
            whole = self._stored(sound, range(sound.frames), "float32")
            if not (peak(block) <= FAINT and any(peak(each) > FAINT for each in whole)):
                raise _error(self, f"has samples that {problem}")

    def _span(self, sound: SoundFile) -> range:
        """The utterance's samples within its recording."""
        rate, seconds = sound.samplerate, sound.frames / sound.samplerate
        if (self.channel or 0) >= sound.channels:
            raise _error(self, f"has no channel {self.channel}: it has {sound.channels}, counted from 0")
        if (self.start and self.start >= seconds) or (self.end or 0) > seconds + MAX_OVERRUN:
            raise _error(self, f"lasts {seconds:.2f} s, short of the segment {self.start}-{self.end or 'end'}")
        stop = sound.frames if self.end is None else min(round(self.end * rate), sound.frames)
        return range(round(self.start * rate), stop)


class HeldFile:
    """The bytes of an audio file. They are opened once, however many segments and threads read them."""

    def __init__(self, content: bytes) -> None:
        self.content, self._lock = content, threading.Lock()
        self._sound: SoundFile | None = None

    def open(self, audio: Audio) -> SoundFile:
        with self._lock:
            if self._sound is None:
                with _in_memory(self.content) as file:
                    self._sound = _open_plain(audio, file) or _decode(audio, io.BytesIO(self.content))
            return self._sound


@contextmanager
def _in_memory(content: bytes) -> Iterator[IO[bytes]]:
    """libsndfile reads FLAC 8 kB at a time. From a BytesIO, each read would wait for Python's global lock."""
    if not (_memfd_create and content.startswith(b"fLaC")) or (descriptor := _memfd_create(b"clip", 1)) < 0:
        yield io.BytesIO(content)
        return
    with os.fdopen(descriptor, "r+b", buffering=0) as file:
        file.write(content)
        yield file


@dataclass(frozen=True)
class Clip(Audio):
    """An utterance whose file is in memory, and is decoded there. `source` only says where it came from."""

    file: HeldFile = field(kw_only=True, compare=False)

    def open(self) -> SoundFile:
        return self.file.open(self)


def durations(audio: Mapping[str, Audio], rough: bool = False) -> dict[str, float]:
    """Each utterance's duration. With `rough`, nothing is decoded or run, and an unknown duration counts as 10 s."""
    recordings: dict[str, dict[str, Audio]] = {}
    for key, each in audio.items():
        recordings.setdefault(each.source, {})[key] = each
    seconds = {key: (each.end or each.start + 10) - each.start for key, each in audio.items()}
    for segments in recordings.values():
        first = next(iter(segments.values()))
        # A compressed file is not worth decoding for segments that all state their ends.
        is_exact = not rough and (first.is_command or any(each.end is None for each in segments.values()))
        if sound := first.open() if is_exact else _open_in_place(first):
            seconds |= {key: len(each._span(sound)) / sound.samplerate for key, each in segments.items()}
    return seconds


def _error(audio: Audio, problem: str) -> BadAudio:
    remedy = "Restore the audio, correct its path (after a move, run stage 1 again), or remove the utterance."
    if isinstance(audio, Clip):
        remedy = "Correct it, or give --skip-bad to go on without it."
    return BadAudio(f"utterance {audio.utterance}: {audio.source} {problem}.", remedy)


def _open_in_place(audio: Audio) -> SoundFile | None:
    if audio.is_command:
        return None
    path, offset = audio.locate()
    if not os.access(path, os.R_OK):
        raise _error(audio, "may not be read by this user")
    with path.open("rb", buffering=0) as file:
        sound = _open_plain(audio, file, offset)
    if offset and not sound:
        raise _error(audio, "is not the start of a PCM recording in that archive")
    return sound


def _open_plain(audio: Audio, file: IO[bytes], offset: int = 0) -> SoundFile | None:
    """The recording if it is PCM or FLAC of a stated length, or else None. A truncated file is an error."""
    file.seek(offset)
    head = file.read(1024)
    if head.startswith(b"OggS") and not _has_last_ogg_page(file):
        raise _error(audio, "is truncated: its last page is missing")
    if head.startswith((b"OggS", b"ID3", b"\xff")):  # libsndfile would print warnings about MP3 files.
        return None
    try:
        file.seek(offset)
        sound = SoundFile(_handle(file))
    except LibsndfileError:
        return None
    # libsndfile reads a truncated file without an error. Its log has `data : 900 (should be 600)`, but not for SPHERE.
    chunk = "riff|Riff size" if sound.format in ("W64", "RF64") else "data|SSND|Data Size"
    sizes = re.search(rf"^\s*(?:{chunk})\s*: (?P<stated>\d+) \(should be (?P<found>\d+)\)", sound.extra_info, re.M)
    if sizes and int(sizes["found"]) < int(sizes["stated"]) < _UNKNOWN_SIZE:
        raise _error(audio, f"is truncated: it has {sizes['found']} of {sizes['stated']} bytes of audio")
    stated = int(sphere[1]) if (sphere := _SPHERE_COUNT.match(head)) else 0
    if sound.frames < stated and stated != sound.frames * sound.channels:  # Some corpora count all channels.
        raise _error(audio, f"is truncated: it has {sound.frames} of {stated} samples")
    has_length = offset or 0 < sound.frames <= MAX_HOURS * 3600 * sound.samplerate
    return sound if has_length and _PLAIN_SUBTYPE.fullmatch(sound.subtype) else None


def _handle(file: IO[bytes]) -> Any:
    """What libsndfile reads. A file on disk gets a descriptor of its own, which outlives `file`."""
    return file if isinstance(file, io.BytesIO) else os.dup(file.fileno())


def _has_last_ogg_page(file: IO[bytes]) -> bool:
    """Whether the file's last page is whole, and is flagged as the end of the stream (RFC 3533)."""
    file.seek(max(file.seek(0, os.SEEK_END) - (1 << 16), 0))
    page = file.read().rpartition(b"OggS")[2]
    if len(page) < 23:  # After `OggS`, byte 1 has the flags, and byte 22 counts the segments, whose sizes follow.
        return False
    is_last, header_size = bool(page[1] & 4), 23 + page[22]
    return is_last and len(page) >= header_size + sum(page[23:header_size])


@cached(
    LRUCache(_CACHE_BYTES, lambda copy: np.clip(4 * copy.frames * copy.channels, _CACHE_BYTES // 256, _CACHE_BYTES)),
    key=lambda audio: (os.getpid(), audio.source, audio.is_command or audio.locate()[0].stat().st_ctime_ns),
    condition=threading.Condition(),
)
def _copy(audio: Audio) -> SoundFile:
    """The recording in a temporary file, which lasts while it is cached or being read. The cache holds at most 256."""
    with _temporary(audio, buffering=0) if audio.is_command else Path(audio.source).open("rb", 0) as file:
        if audio.is_command:
            shell = ["bash", "-o", "pipefail", "-c", audio.source.removesuffix("|")]
            done = subprocess.run(shell, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE)
            # The command's status does not tell whether the disk is full. Writes of our own do.
            size = file.seek(0, os.SEEK_END)
            file.writelines([bytes(1 << 12)] * 2)
            file.truncate(size)
            if done.returncode:
                said = done.stderr.decode(errors="replace").strip().split("\n")[-1]
                raise _error(audio, f"failed with status {done.returncode} ({said or 'and no message'})")
        return _open_plain(audio, file) or _decode(audio, file)


@contextmanager
def _temporary(audio: Audio, buffering: int = -1) -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile(buffering=buffering) as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise EspressoError(
            f"{tempfile.gettempdir()} has no room for the decoded copy of {audio.source} ({error.strerror}).",
            "Make room there, or set TMPDIR to a larger disk, and run the same command again.",
        ) from None


def _decode(audio: Audio, file: IO[bytes]) -> SoundFile:
    """FFmpeg's float32 samples of the first audio stream, end to end: gaps in the timestamps are ignored."""
    import av

    # Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
    any_tags: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    file.seek(0)
    try:
        # With no protocol allowed, a playlist cannot make FFmpeg open other files.
        container = av.open(file, "r", options={"protocol_whitelist": "none"}, **any_tags)
        with container, nullcontext(io.BytesIO()) if isinstance(audio, Clip) else _temporary(audio) as copy:
            if container.format.long_name.startswith("PCM "):  # FFmpeg goes by the suffix, and assumes 44.1 kHz.
                raise _error(audio, "has no header that states its sample rate. Convert it to WAV or FLAC")
            stream = container.streams.audio[0]
            codec = stream.codec_context
            # FFmpeg decodes all Opus at 48 kHz, but the header keeps the rate of the original.
            opus_rate = int.from_bytes((codec.extradata or b"")[12:16], "little") if codec.name == "opus" else 0
            rate = opus_rate if opus_rate in (8000, 12000, 16000, 24000) else stream.rate
            converter, channels = av.AudioResampler("flt", None, rate, frame_size=1 << 16), stream.channels
            for frame in _frames(audio, container, stream):
                channels = frame.layout.nb_channels
                copy.writelines(block.to_ndarray().data for block in converter.resample(frame))
                if copy.tell() > MAX_HOURS * 3600 * rate * channels * 4:
                    raise _error(audio, f"is longer than the limit of {MAX_HOURS} hours")
            copy.writelines(block.to_ndarray().data for block in converter.resample(None))
            copy.seek(0)
            return SoundFile(_handle(copy), "r", rate, channels, "FLOAT", format="RAW")
    except (av.FFmpegError, ValueError, IndexError) as error:
        raise _error(audio, f"is truncated, damaged or not audio ({getattr(error, 'strerror', error)})") from None


def _frames(audio: Audio, container: Any, stream: Any) -> Iterator[Any]:
    """The stream's decoded frames. They must keep one format, and reach the length that the file states."""
    reached, start, first_byte, formats = 0.0, 0.0, math.inf, set()
    for packet in container.demux():
        if packet.size:
            first_byte = min(first_byte, packet.pos or 0)
            before, start = start, (packet.pts or 0) * float(packet.time_base)
            # A packet that states no duration is taken to be as long as the one before it.
            reached = max(reached, start + ((packet.duration or 0) * float(packet.time_base) or start - before))
        if packet.stream is not stream or (packet.size and "mp3" in stream.name and _MP3_TAG.match(packet)):
            continue
        for frame in stream.decode(packet):
            formats.add((frame.rate, frame.layout.nb_channels))
            if len(formats) > 1:
                raise _error(audio, "changes its sample rate or channels part way. Convert it to FLAC")
            yield frame
    # Where no header states a length, FFmpeg guesses the one that the file's size and bit rate imply.
    stated, size = (container.duration or 0) / 1e6, container.size - first_byte
    is_guess = math.isclose(stated * (stream.bit_rate or 0) / 8, size, rel_tol=1e-4, abs_tol=256)
    if reached < stated - 0.1 and not is_guess:
        raise _error(audio, f"is truncated: it has {reached:.2f} s of the {stated:.2f} s that it states")
