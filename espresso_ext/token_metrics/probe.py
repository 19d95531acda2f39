"""Small classifiers on a few frames' codes, tested on held-out speech. They weigh all the codebooks together."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

_CONTEXT_SECONDS = 0.04
_STEPS, _BATCH, _RATE, _DROPOUT = 400, 1024, 0.05, 0.3
_CTC_CONTEXT_SECONDS, _CTC_WIDTH = 0.1, 64
_CTC_STEPS, _CTC_BATCH, _CTC_RATE = 600, 1200, 0.02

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


def ctc_probe(
    codes: Mapping[str, np.ndarray], letters: Mapping[str, Sequence[str]], size: int, shift: float
) -> dict[str, list[str]]:
    """Train on the utterances that have `letters`, and return the letters that are recognized in the others.

    The network has one hidden layer. Its context is too short to learn words, so it acts as no language model.
    """
    alphabet = {letter: number for number, letter in enumerate(sorted(set().union(*letters.values())), 1)}
    targets = [torch.tensor([alphabet[letter] for letter in each]) for each in letters.values()]
    rows = {key: _windows(each, size, round(_CTC_CONTEXT_SECONDS / shift)) for key, each in codes.items()}
    train, generator = [rows[key] for key in letters], torch.Generator().manual_seed(0)
    inputs, batch = train[0].shape[1], max(round(_CTC_BATCH * len(train) / sum(map(len, train))), 1)
    hidden = torch.randn(inputs * size, _CTC_WIDTH, generator=generator).mul_(0.1 / inputs**0.5).requires_grad_()
    output = torch.randn(len(alphabet) + 1, _CTC_WIDTH, generator=generator).mul_(0.1).requires_grad_()
    bias = torch.zeros(len(alphabet) + 1, requires_grad=True)

    def scores(windows: Tensor, kept: Tensor | None = None) -> Tensor:
        summed = functional.embedding_bag(windows, hidden, mode="sum", per_sample_weights=kept)
        return functional.linear(summed.relu(), output, bias).log_softmax(1)

    optimizer = torch.optim.Adam([hidden, output, bias], fused=True)
    for step in range(_CTC_STEPS):
        optimizer.param_groups[0]["lr"] = _CTC_RATE * (1 - step / _CTC_STEPS)
        picks = torch.randint(len(train), (batch,), generator=generator).tolist()
        windows, frames = torch.cat([train[pick] for pick in picks]), [len(train[pick]) for pick in picks]
        kept = (torch.rand(windows.shape, generator=generator) >= _DROPOUT) / (1 - _DROPOUT)
        padded, said = pad_sequence(list(scores(windows, kept).split(frames))), [targets[pick] for pick in picks]
        lengths = torch.tensor(frames), torch.tensor(list(map(len, said)))
        optimizer.zero_grad()
        functional.ctc_loss(padded, torch.cat(said), *lengths, zero_infinity=True).backward()
        optimizer.step()
    names = ["", *alphabet]
    best = {key: scores(each).argmax(1).unique_consecutive() for key, each in rows.items() if key not in letters}
    return {key: [names[number] for number in path.tolist() if number] for key, path in best.items()}


def _examples(utterances: Labelled, size: int, context: int) -> tuple[Tensor, Tensor]:
    """Each frame's input and phone."""
    rows = torch.cat([_windows(codes, size, context) for codes, _ in utterances])
    return rows, torch.from_numpy(np.concatenate([phones for _, phones in utterances])).long()


def _windows(codes: np.ndarray, size: int, context: int) -> Tensor:
    """Each frame's input: a row of the weights for each codebook of each nearby frame."""
    nearby = np.arange(len(codes))[:, None] + np.arange(-context, context + 1)
    rows = codes.take(nearby, 0, mode="clip").reshape(len(codes), -1).astype(np.int32)
    return torch.from_numpy(rows + size * np.arange(rows.shape[1], dtype=np.int32))
