"""Large copies to and from a GPU. They go through pinned memory on streams of their own, and so overlap computing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor


@cache
def _stream(device: torch.device, direction: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _on(stream: torch.cuda.Stream) -> Iterator[None]:
    """A new thread's device is card 0. Unless that is changed first, leaving the stream opens a context there."""
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        yield


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on `device`. Work that is queued afterwards waits for the copy, but the host does not."""
    if device.type != "cuda" or tensor.device.type != "cpu":
        return tensor.to(device)
    computing, copying = torch.cuda.current_stream(device), _stream(device, "up")
    with _on(copying):
        tensor = tensor.pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    tensor.record_stream(computing)
    return tensor


class Download:
    """A copy to the host, which starts as soon as the device has computed the tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self._done: torch.cuda.Event | None = None
        if tensor.device.type != "cuda":
            self._host = tensor.clone()  # This lets the kernels use their buffer again.
            return
        copying = _stream(tensor.device, "down")
        copying.wait_stream(torch.cuda.current_stream(tensor.device))
        with _on(copying):
            self._host = torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor, non_blocking=True)
        tensor.record_stream(copying)
        self._done = copying.record_event()

    def wait(self) -> np.ndarray:
        if self._done is not None:
            self._done.synchronize()
        return self._host.numpy()
