"""Running an encoder over many utterances of any length, with every core busy and the audio read ahead."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby

import numpy as np

from espresso_ext.compute.device import Shrinking
from espresso_ext.compute.threads import num_workers, parallel_map
from espresso_ext.compute.windows import cut
from espresso_ext.encoders.base import EncoderModel

_WINDOW_SECONDS, _CONTEXT_SHARE = 30, 1 / 15


def encode_all(encoder: EncoderModel, waves: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Each wave's features, in order. Each core takes whole batches."""
    batches = _batches(encoder, waves, num_workers(encoder.ops.device))
    encode = partial(Shrinking(lambda batch: sum(map(len, batch))), encoder)
    return (each for parts in parallel_map(encode, batches, encoder.ops.device) for part in parts for each in part)


def encode_long(
    encoder: EncoderModel, waves: Iterable[Iterable[np.ndarray]], whole_seconds: float
) -> Iterator[Iterator[np.ndarray]]:
    """From each wave's pieces to its features' pieces. A wave of over `whole_seconds` goes in overlapping windows."""
    hop, rate = encoder.checkpoint.hop, encoder.checkpoint.sample_rate
    whole = min(max(whole_seconds, 1), encoder.checkpoint.max_seconds)
    size = int(min(whole, _WINDOW_SECONDS) * rate / hop)
    kept: deque[tuple[int, slice]] = deque()

    def windows() -> Iterator[np.ndarray]:
        for number, pieces in enumerate(waves):
            for window in cut(pieces, hop, size, round(size * _CONTEXT_SHARE), int(whole * rate)):
                kept.append((number, window.keep))
                yield window.values

    labelled = ((*kept.popleft(), features) for features in encode_all(encoder, windows()))
    for _, group in groupby(labelled, key=lambda each: each[0]):
        yield (features[keep] for _, keep, features in group)


def _batches(encoder: EncoderModel, waves: Iterable[np.ndarray], workers: int) -> Iterator[list[np.ndarray]]:
    """Each batch is a share of what has been read ahead, so the last ones shrink and the workers end together."""
    shares = 2 * workers - 1
    waiting: deque[np.ndarray] = deque()
    frames = 0

    def take() -> list[np.ndarray]:
        nonlocal frames
        batch: list[np.ndarray] = []
        rest = frames - frames / shares
        while waiting and (not batch or frames > rest):
            batch.append(waiting.popleft())
            frames -= encoder.num_frames(len(batch[-1]))
        return batch

    for wave in waves:
        waiting.append(wave)
        frames += encoder.num_frames(len(wave))
        if frames >= shares * encoder.ops.batch_frames:
            yield take()
    while waiting:
        yield take()
