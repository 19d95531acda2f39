"""Information measures of tokens, computed from counts. An utterance's codes are a [frames, codebooks] array."""

import math
from collections.abc import Sequence

import numpy as np

_SMOOTHING = 0.1


def entropy(counts: np.ndarray) -> float:
    """The entropy, in bits, of the distribution with these counts."""
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log2(shares)) + 0.0


def code_counts(codes: np.ndarray, size: int) -> np.ndarray:
    """How often each code occurs, as [codebooks, size]."""
    return np.stack([np.bincount(column, minlength=size) for column in codes.T])


def without_repeats(codes: np.ndarray) -> np.ndarray:
    """A frame is a repeat if all its codes are those of the frame before."""
    return codes[np.r_[True, (codes[1:] != codes[:-1]).any(1)]] if len(codes) else codes


def rates(utterances: Sequence[np.ndarray], size: int, frame_shift: float) -> dict[str, float]:
    """Bit rates and codebook use. The rates by entropy treat each codebook separately, and ignore context."""
    codes, runs = np.concatenate(utterances), np.concatenate(list(map(without_repeats, utterances)))
    counts, seconds = code_counts(codes, size), len(codes) * frame_shift
    return {
        "bit_rate": codes.shape[1] * math.log2(size) / frame_shift,
        "entropy_bit_rate": sum(map(entropy, counts)) / frame_shift,
        "deduplicated_bit_rate": sum(map(entropy, code_counts(runs, size))) * len(runs) / seconds,
        "deduplicated_tokens_per_second": len(runs) / seconds,
        "codebook_use": float((counts > 0).mean()),
        "perplexity": float(np.mean([2 ** entropy(each) for each in counts])),
    }


def joint_counts(labels: np.ndarray, codes: np.ndarray, num_labels: int, size: int) -> np.ndarray:
    """How often each label occurs with each code of one codebook, as [labels, codes]."""
    return np.bincount(labels.astype(np.int64) * size + codes, minlength=num_labels * size).reshape(num_labels, size)


def label_information(joint: np.ndarray) -> float:
    """The share of the labels' entropy that the codes remove. With phones, this is PNMI (Hsu et al., 2021)."""
    of_labels = entropy(joint.sum(1))
    return (of_labels + entropy(joint.sum(0)) - entropy(joint)) / of_labels if of_labels else 0.0


def phone_measures(joint: np.ndarray) -> dict[str, float]:
    return {
        "phone_purity": float(joint.max(0).sum() / joint.sum()),
        "cluster_purity": float(joint.max(1).sum() / joint.sum()),
        "pnmi": label_information(joint),
    }


def speaker_accuracy(speakers: Sequence[Sequence[np.ndarray]], size: int) -> tuple[float, float]:
    """How often naive Bayes names an utterance's speaker from its codes, and how often the best constant guess would.

    The classifier is trained on every second utterance of each speaker, and tested on the others.
    """
    counts = np.stack([code_counts(np.concatenate(each[::2]), size) for each in speakers]) + np.float32(_SMOOTHING)
    scores = np.log(counts / counts.sum(2, keepdims=True)).reshape(len(speakers), -1)
    right = [
        (scores @ code_counts(codes, size).ravel()).argmax() == number
        for number, each in enumerate(speakers)
        for codes in each[1::2]
    ]
    return float(np.mean(right)), max(len(each) // 2 for each in speakers) / len(right)
