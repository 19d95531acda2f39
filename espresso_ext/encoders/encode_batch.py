"""`encode_batch`: from a user's batch of waves to padded tensors, without leaving the device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from espresso_ext.compute.device import Shrinking, to_device
from espresso_ext.compute.packing import Packing
from espresso_ext.compute.threads import num_workers, parallel_map
from espresso_ext.compute.torch_ops import join
from espresso_ext.compute.transfers import upload
from espresso_ext.encoders.models.base import EncoderModel, Waves, consecutive
from espresso_ext.encoders.running import GPU_BATCH_FRAMES, WHOLE, FrameQuantizer, batches, cut_audio
from espresso_ext.encoders.waves import check_scale
from espresso_ext.runtime.errors import EspressoError

_FEWEST_SAMPLES = 400  # A shorter wave gives no frame.


def gather_waves(
    waves: Any,
    lengths: Any,
    is_at_rate: bool,
    to_mono: Callable[[Any], list[np.ndarray]],
    device: torch.device,
    may_wait: bool = False,
) -> Waves:
    """Check the arguments of `encode_batch`, and bring the samples to the device.

    Mono tensors at the encoder's rate are used where they are. All else goes through `to_mono` on the processor.
    Samples on a GPU are checked only with `may_wait`.
    """
    if isinstance(waves, Tensor | np.ndarray) and waves.ndim == 3 and waves.shape[1] == 1:
        waves = waves[:, 0]
    is_padded = isinstance(waves, Tensor | np.ndarray) and waves.ndim == 2
    if isinstance(waves, Sequence) and not isinstance(waves, str | bytes | bytearray):
        waves = list(waves)  # A dataset's column is read once.
    is_list = isinstance(waves, list) and all(
        getattr(wave, "ndim", not isinstance(wave, int | float)) for wave in waves
    )
    if not (is_padded or is_list):
        found = f"of shape {tuple(waves.shape)}" if hasattr(waves, "shape") else f"{waves!r:.60}"
        raise EspressoError(
            f"the waves are {found}, which is not a batch of samples.",
            "Give a [batch, samples] tensor, or a list with each utterance's audio.",
        )
    if is_padded and len(waves) > _FEWEST_SAMPLES > waves.shape[1]:
        raise EspressoError(
            f"the waves have shape {tuple(waves.shape)}, which looks like [samples, batch].",
            "Transpose them, or give batch_first=True to pad_sequence.",
        )
    tensors = [waves] if is_padded else list(waves)
    if is_at_rate and _are_ready(tensors, 2 if is_padded else 1):
        sizes = [waves.shape[1]] * len(waves) if is_padded else [len(wave) for wave in waves]
        spans = [span[:length] for span, length in zip(consecutive(sizes), _checked(lengths, sizes), strict=True)]
        with torch.no_grad():
            samples = join(tensors).detach().flatten()
        batch = Waves((samples.float() if samples.is_floating_point() else samples).contiguous(), spans)
        if samples.is_floating_point() and (samples.is_cpu or (samples.is_cuda and may_wait)):
            values = batch.samples.numpy(force=True)
            for number, span in enumerate(spans):
                check_scale(values[span.start : span.stop], f"the samples of wave {number}")
        return Waves(upload(batch.samples, device), spans)
    if lengths is not None:
        if not all(isinstance(wave, list) or getattr(wave, "ndim", 0) == 1 for wave in waves):
            raise EspressoError("lengths are only for mono samples.", "Cut the waves, and omit lengths.")
        waves = [wave[:length] for wave, length in zip(waves, _checked(lengths, list(map(len, waves))), strict=True)]
    return Waves.join(to_mono(waves), device)


def encode_padded(
    model: EncoderModel, waves: Waves, whole_seconds: float, quantizer: FrameQuantizer | None, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The padded features or codes on `device`, and each utterance's number of rows.

    The padding is done outside inference mode, so that the results can be the inputs of a model in training.
    """
    frames, counts = _encode_spans(model, waves, whole_seconds)
    frames, packing = frames.to(device), Packing(counts, device)
    if quantizer is None:
        return packing.pad(frames.float(), 0), to_device(packing.lengths, device)
    rows = Packing([quantizer.num_rows(count) for count in counts], device)
    codes = rows.pad(quantizer.encode_packed(frames, counts), -1)
    # Raising an error for NaN would mean waiting for the device. Such an utterance gets no valid codes instead.
    is_finite = packing.sums(frames.sum(1, dtype=torch.float32)).isfinite()
    return codes.masked_fill_(~is_finite[:, None, None], -1), to_device(rows.lengths, device)


def _encode_spans(model: EncoderModel, waves: Waves, whole_seconds: float) -> tuple[Tensor, list[int]]:
    """Like `model.encode`, for a batch of any size with utterances of any length."""
    ops, counts = model.ops, [model.num_frames(len(span)) for span in waves.spans]
    # A range can be cut like an array, which gives the windows' spans.
    windows = [each for span in waves.spans for each in cut_audio([span], model.checkpoint, whole_seconds)]  # type: ignore[list-item]
    spans = [window.values for window in windows]
    shrinking = Shrinking(lambda batch: sum(map(len, batch)))
    encode = partial(shrinking, lambda batch: model.encode(Waves(waves.samples, batch))[0])

    def frames_of(span: Any) -> int:
        return model.num_frames(len(span))

    if ops.packs_samples:  # This stays in the caller's thread, and so on the caller's CUDA stream.
        results = list(map(encode, batches(spans, frames_of, GPU_BATCH_FRAMES)))
    else:
        shares = batches(spans, frames_of, ops.batch_frames, num_workers(ops.device))
        results = list(parallel_map(encode, shares, ops.device))
    frames = join([part for parts in results or [encode([])] for part in parts])
    if any(window.keep != WHOLE for window in windows):
        rows = zip(consecutive(list(map(frames_of, spans))), windows, strict=True)
        kept = [window_rows[window.keep] for window_rows, window in rows]
        index = Packing(list(map(len, kept)), ops.device).rows(np.array([each.start for each in kept]))
        frames = frames.index_select(0, index)
    return frames, counts


def _are_ready(tensors: list[Any], axes: int) -> bool:
    """Whether these are tensors of mono samples, all on one device and in one dtype that `Waves` can take."""
    if not tensors or not all(isinstance(each, Tensor) and each.ndim == axes for each in tensors):
        return False
    is_uniform = len({(each.device, each.dtype) for each in tensors}) == 1
    return is_uniform and (tensors[0].is_floating_point() or tensors[0].dtype == torch.int16)


def _checked(lengths: Any, sizes: list[int]) -> list[int]:
    """The user's lengths as a list. They default to the waves' full sizes."""
    if lengths is None:
        return sizes
    values = lengths.tolist() if isinstance(lengths, Tensor | np.ndarray) else lengths
    if not isinstance(values, list | tuple) or len(values) != len(sizes):
        raise EspressoError(
            f"there are {len(sizes)} waves, but the lengths are {values!s:.60}.",
            "Give one length for each wave. The sample rate is given by name, as in rate=16000.",
        )
    values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    for number, (value, size) in enumerate(zip(values, sizes, strict=True)):
        if type(value) is not int or not 0 <= value <= size:
            raise EspressoError(
                f"wave {number} has {size} samples, but its length is given as {value!r:.40}.",
                "Give each length as a whole number of samples.",
            )
    return values
