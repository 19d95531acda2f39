"""A linear classifier from a few frames' codes to the phone. Unlike PNMI, it weighs all the codebooks together."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_CONTEXT_SECONDS = 0.04
_STEPS, _BATCH, _RATE, _DROPOUT = 400, 1024, 0.05, 0.3

Labelled = Sequence[tuple[np.ndarray, np.ndarray]]
"""Each utterance's codes and phones."""


def probe(
    train: Labelled, held_out: Labelled, size: int, num_phones: int, shift: float, repeats: int
) -> dict[str, float]:
    """The cross-entropy, in nats, and the frame error rate on `held_out`.

    The frames are `shift` seconds apart, and each token has been written `repeats` times to make them so.
    """
    context = round(_CONTEXT_SECONDS / shift)
    (rows, phones), generator = _examples(train, size, context), torch.Generator().manual_seed(0)
    weights = torch.zeros(rows.shape[1] * size, num_phones, requires_grad=True)
    bias = (torch.bincount(phones, minlength=num_phones) + 1.0).log()
    # With more codebooks or fewer tokens, the full learning rate overfits, and good tokens would rank too low.
    rate = _RATE / train[0][0].shape[1] ** 0.5 * min(1, 4 * len(rows) / repeats / (_STEPS * _BATCH))
    optimizer = torch.optim.Adam([weights], foreach=False)
    for step in range(_STEPS):
        optimizer.param_groups[0]["lr"] = rate * (1 - step / _STEPS)
        picks = torch.randint(len(rows), (_BATCH,), generator=generator)
        kept = (torch.rand(_BATCH, rows.shape[1], generator=generator) >= _DROPOUT) / (1 - _DROPOUT)
        logits = functional.embedding_bag(rows[picks], weights, mode="sum", per_sample_weights=kept) + bias
        optimizer.zero_grad()
        functional.cross_entropy(logits, phones[picks]).backward()
        optimizer.step()
    rows, phones = _examples(held_out, size, context)
    logits = functional.embedding_bag(rows, weights.detach(), mode="sum") + bias
    return {
        "probe_cross_entropy": float(functional.cross_entropy(logits, phones)),
        "probe_error": float((logits.argmax(1) != phones).float().mean()),
    }


def _examples(utterances: Labelled, size: int, context: int) -> tuple[Tensor, Tensor]:
    """Each frame's input and phone. The input is a row of the weights for each codebook of each nearby frame."""
    offsets = np.arange(-context, context + 1)
    windows = (codes.take(np.arange(len(codes))[:, None] + offsets, 0, mode="clip") for codes, _ in utterances)
    rows = np.concatenate([each.reshape(len(each), -1) for each in windows]).astype(np.int32)
    rows += size * np.arange(rows.shape[1], dtype=np.int32)
    return torch.from_numpy(rows), torch.from_numpy(np.concatenate([phones for _, phones in utterances])).long()
