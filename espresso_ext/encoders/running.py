"""Running an encoder over a stream of utterances of any length, in bounded memory.

On a GPU, three threads work at once. One gathers the audio into batches. One queues each batch's work on the device.
The caller's thread waits for finished batches. The device converts and checks the frames,
so that the host has only to write them.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.device import Shrinking
from espresso_ext.compute.threads import num_workers, parallel_map, prefetch
from espresso_ext.compute.transfers import Download
from espresso_ext.compute.windows import Window, cut
from espresso_ext.encoders.checkpoints.checkpoint import MAX_WHOLE_SECONDS, Checkpoint
from espresso_ext.encoders.models.base import EncoderModel, Waves
from espresso_ext.runtime.errors import EspressoError

Item = TypeVar("Item")
Arrange = Callable[[Tensor], Tensor]
"""Gives frames the dtype and the layout in which the caller wants them. Their first axis must stay the frames."""

GPU_BATCH_FRAMES = 32_768
"""About 11 minutes of audio, so that computing a batch takes much longer than launching its few hundred kernels."""
BATCH_BYTES = 48 << 20
"""The size of a batch's features on the host. Up to five batches wait in pinned memory, each in a power of two."""
WHOLE = slice(0, None)
"""The `keep` of a window that is a whole utterance."""
_WINDOW_SECONDS, _CONTEXT_SHARE = 30, 1 / 15


class FrameQuantizer(Protocol):
    """The part of `Quantizer` that is needed here. encoders/ does not import quantizers/."""

    stride: int
    context: int

    @property
    def duration_penalty(self) -> float: ...
    def num_rows(self, frames: int, /) -> int: ...
    def encode_packed(self, frames: Tensor, lengths: Sequence[int]) -> Tensor: ...
    def encode_pieces(self, pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]: ...


class _Piece(NamedTuple):
    """An utterance, or a window of a long one."""

    utterance: tuple[int, str]
    """Its utterance's place in the stream, and its name."""
    window: Window
    is_quantized: bool
    """Whether its frames are quantized on the device, so that only its codes are copied back."""


class _Launched(NamedTuple):
    """A batch that the device may still be computing."""

    pieces: list[_Piece]
    frame_counts: list[int]
    peaks: Download
    """Each frame's largest magnitude, which shows any NaN or overflow."""
    row_counts: list[int]
    rows: Download


def encode_all(
    model: EncoderModel, waves: Iterable[np.ndarray], quantizer: FrameQuantizer | None = None
) -> Iterator[np.ndarray]:
    """The features of each wave in order or, with a quantizer, its codes."""
    utterances = ((f"number {number}", [wave]) for number, wave in enumerate(waves))
    return (np.concatenate(list(pieces)) for pieces in encode_long(model, utterances, MAX_WHOLE_SECONDS, quantizer))


def encode_long(
    model: EncoderModel,
    utterances: Iterable[tuple[str, Iterable[np.ndarray]]],
    whole_seconds: float,
    quantizer: FrameQuantizer | None = None,
    arrange: Arrange = Tensor.float,
) -> Iterator[Iterator[np.ndarray]]:
    """From each utterance's name and blocks of samples to the pieces of its features or, with a quantizer, its codes.

    The results must be read in order. An utterance of over `whole_seconds` is encoded in overlapping windows.
    """

    def is_quantized(window: Window) -> bool:
        if quantizer is None or not model.ops.packs_samples:
            return False
        # A quantizer that looks at neighbouring frames needs them from both sides of a seam.
        return window.keep == WHOLE or (quantizer.context, quantizer.stride, quantizer.duration_penalty) == (0, 1, 0)

    pieces = (
        _Piece((number, name), window, is_quantized(window))
        for number, (name, blocks) in enumerate(utterances)
        for window in cut_audio(blocks, model.checkpoint, whole_seconds)
    )
    results = _encode_pieces(model, pieces, quantizer, arrange)
    for (_, has_codes), group in groupby(results, lambda result: (result[0].utterance, result[0].is_quantized)):
        arrays = (rows[piece.window.keep] for piece, rows in group)
        yield arrays if quantizer is None or has_codes else quantizer.encode_pieces(arrays)


def cut_audio(blocks: Iterable[np.ndarray], checkpoint: Checkpoint, whole_seconds: float) -> Iterator[Window]:
    """One window for an utterance of up to `whole_seconds`, and overlapping windows for a longer one."""
    hop, rate = checkpoint.hop, checkpoint.sample_rate
    whole = min(max(whole_seconds, 1), checkpoint.max_seconds)
    size = int(min(whole, _WINDOW_SECONDS) * rate / hop)
    return cut(blocks, hop, size, round(size * _CONTEXT_SHARE), int(whole * rate))


def batches(
    items: Iterable[Item], frames_of: Callable[[Item], int], batch_frames: int, workers: int = 1
) -> Iterator[list[Item]]:
    """Runs of consecutive items with about `batch_frames` frames each.

    A batch is a fixed share of what has been read ahead, so the last batches shrink and the workers finish together.
    """
    shares = 2 * workers - 1
    waiting: deque[Item] = deque()
    frames = 0

    def take() -> list[Item]:
        nonlocal frames
        batch: list[Item] = []
        rest = frames - frames / shares
        while waiting and (not batch or frames > rest or not frames):
            batch.append(waiting.popleft())
            frames -= frames_of(batch[-1])
        return batch

    for item in items:
        waiting.append(item)
        frames += frames_of(item)
        if frames >= shares * batch_frames:
            yield take()
    while waiting:
        yield take()


def _encode_pieces(
    model: EncoderModel, pieces: Iterable[_Piece], quantizer: FrameQuantizer | None, arrange: Arrange
) -> Iterator[tuple[_Piece, np.ndarray]]:
    """Each piece with its features or codes, in order."""
    shrinking = Shrinking(lambda batch: sum(len(piece.window.values) for piece in batch))
    launch = partial(_launch, model, quantizer, arrange)
    frame_bytes = arrange(torch.empty(1, model.checkpoint.dim * (len(model.earlier_layers) + 1))).nbytes

    def launch_parts(batch: list[_Piece]) -> list[_Launched]:
        runs = groupby(batch, lambda piece: piece.is_quantized)
        return [part for _, run in runs for part in shrinking(launch, list(run))]

    for parts in parallel_map(launch_parts, _plan_batches(model, pieces, frame_bytes), model.ops.device):
        for part in parts:
            yield from _collect(part)


def _plan_batches(model: EncoderModel, pieces: Iterable[_Piece], frame_bytes: int) -> Iterator[list[_Piece]]:
    """Batches of consecutive pieces. For a GPU, a thread gathers them while the caller's writes the results."""
    device = model.ops.device
    size = model.ops.batch_frames if device.type == "cpu" else GPU_BATCH_FRAMES

    def weight(piece: _Piece) -> int:
        """Its frames or, if that is more, its share of `BATCH_BYTES` in frames."""
        frames = model.num_frames(len(piece.window.values))
        return frames if piece.is_quantized else max(frames, frames * frame_bytes * size // BATCH_BYTES)

    planned = batches(pieces, weight, size, num_workers(device))
    return planned if device.type == "cpu" else prefetch(planned, 2)


def _launch(model: EncoderModel, quantizer: FrameQuantizer | None, arrange: Arrange, pieces: list[_Piece]) -> _Launched:
    """Queue all the work of a batch, from the copy of its samples to the copy of its results, without waiting."""
    frames, counts = model.encode(Waves.join([piece.window.values for piece in pieces], model.ops.device))
    peaks = Download(frames.abs().amax(1).float())
    if quantizer is None or not pieces[0].is_quantized:
        return _Launched(pieces, counts, peaks, counts, Download(arrange(frames)))
    codes = quantizer.encode_packed(frames, counts)
    return _Launched(pieces, counts, peaks, [quantizer.num_rows(each) for each in counts], Download(codes))


def _collect(batch: _Launched) -> Iterator[tuple[_Piece, np.ndarray]]:
    """Wait for a batch, and check that its features are finite and fit their dtype."""
    peaks, rows = batch.peaks.wait(), batch.rows.wait()
    fits = peaks <= np.finfo(np.float32 if batch.pieces[0].is_quantized else rows.dtype).max
    if not fits.all():
        _, name = batch.pieces[np.searchsorted(np.cumsum(batch.frame_counts), fits.argmin(), "right")].utterance
        if np.isfinite(peak := peaks[fits.argmin()]):
            raise EspressoError(f"utterance {name}: a feature of {peak:g} overflows {rows.dtype}.", "Store float32.")
        raise EspressoError(
            f"utterance {name}: its features are NaN or infinite.", "Check its audio and the encoder's weights."
        )
    return zip(batch.pieces, np.split(rows, np.cumsum(batch.row_counts)[:-1]), strict=True)
