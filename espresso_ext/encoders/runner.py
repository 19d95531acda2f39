"""Running an encoder over many utterances, with every core busy and the audio read ahead."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from espresso_ext.encoders.wav2vec2 import Wav2Vec2
from espresso_ext.launcher import available_cores


def encode_all(encoder: Wav2Vec2, waves: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Each wave's features, in order.

    Each core takes whole batches, so cores never wait for one another. The calling thread reads ahead meanwhile.
    """
    workers = 1 if encoder.ops.device.type == "cuda" else available_cores()
    pending: deque[Future[list[np.ndarray]]] = deque()
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
    try:
        for batch in _batches(encoder, waves, workers):
            pending.append(pool.submit(encoder, batch))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _batches(encoder: Wav2Vec2, waves: Iterable[np.ndarray], workers: int) -> Iterator[list[np.ndarray]]:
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
