"""Stage 4: fit a quantizer to a sample of a feature store, and measure it."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from espresso_ext.errors import EspressoError
from espresso_ext.jobs import Jobs
from espresso_ext.output import Output, Result
from espresso_ext.quantizers import quantizer_class
from espresso_ext.quantizers.base import Quantizer
from espresso_ext.store import ArrayStore

MAX_CODEBOOK_SIZE = 1 << 16
_FRAMES_PER_CODE = 1000
"""More frames than this for each code cost time and gain little."""
_MEASURED_FRAMES = 50_000


@dataclass(frozen=True)
class Settings:
    type: str
    num_codebooks: int
    codebook_size: int
    seed: int
    max_memory: int
    """Megabytes for the sample of frames."""


def train_quantizer(
    features: ArrayStore, valid: ArrayStore | None, out_dir: Path, settings: Settings, device: str, jobs: Jobs
) -> Result:
    inputs = {"features": features.id}
    if valid is not None:
        features.spec.check(valid.spec, f"{features.path} holds", valid.path)
        inputs["valid"] = valid.id
    size, available = settings.codebook_size, sum(features.lengths().values())
    allowed = (settings.max_memory << 20) // (4 * features.width)
    if size > MAX_CODEBOOK_SIZE:
        raise EspressoError(f"--codebook-size {size} is past the limit.", f"Give at most {MAX_CODEBOOK_SIZE}.")
    if available < size:
        raise EspressoError(
            f"{features.path} has {available} frames, too few for {size} codes.", "Lower --codebook-size, or add audio."
        )
    if allowed < size:
        raise EspressoError(f"{settings.max_memory} MB hold {allowed} frames, for {size} codes.", "Raise --max-memory.")

    def build(out: Output) -> Result:
        count = min(allowed, _FRAMES_PER_CODE * size)
        return jobs.call(out, _train, [(features, valid, count, settings, device, out.work)])[0]

    return Output(out_dir, "train_quantizer", asdict(settings), inputs).make(build)


def _train(
    features: ArrayStore, valid: ArrayStore | None, count: int, settings: Settings, device: str, folder: Path
) -> Result:
    frames = sample_frames(features, count, settings.seed)
    kind, used = quantizer_class(settings.type), len(frames)
    quantizer = kind.fit(frames, settings.num_codebooks, settings.codebook_size, settings.seed, device)
    del frames
    quantizer.save(folder, features.spec)
    held_out = valid is not None and any(valid.lengths().values())
    measured = valid if valid is not None and held_out else features
    error, use = measure(quantizer, sample_frames(measured, min(count, _MEASURED_FRAMES), settings.seed))
    summary = (
        f"{settings.type} {settings.num_codebooks}x{settings.codebook_size} from {used} frames; "
        f"{'held-out' if held_out else 'training'} error {error:.3f}, with {use:.0%} of the codes in use"
    )
    return {"summary": summary, "error": error, "codebook_use": use, "held_out": held_out, "frames": used}


def sample_frames(store: ArrayStore, count: int, seed: int) -> np.ndarray:
    """Up to `count` frames, drawn evenly from the whole store, in random order. Only they are held in memory."""
    lengths = store.lengths()
    ends = np.cumsum(list(lengths.values()))
    picks = np.random.default_rng(seed).choice(ends[-1], min(count, ends[-1]), replace=False)
    order = picks.argsort()
    sample = np.empty((len(picks), store.width), np.float32)
    groups = np.split(order, np.searchsorted(picks[order], ends[:-1]))
    for (utterance, frames), end, rows in zip(lengths.items(), ends, groups, strict=True):
        if len(rows):
            sample[rows] = store.read(utterance)[picks[rows] - (end - frames)]
    if not np.isfinite(sample.sum()):
        raise EspressoError(f"{store.path} holds NaN or infinite features.", "Delete it, and run stage 3 again.")
    return sample


def measure(quantizer: Quantizer, frames: np.ndarray) -> tuple[float, float]:
    """sum |x - x'|^2 / sum |x - mean|^2, and the share of the codes that occur."""
    mean = frames.mean(0, dtype=np.float64)
    error = spread = 0.0
    seen = np.zeros((quantizer.num_codebooks, quantizer.codebook_size), bool)
    for block in np.split(frames, range(4096, len(frames), 4096)):
        codes = quantizer.encode(block)
        seen[np.arange(quantizer.num_codebooks), codes] = True
        error += float(np.square(block - quantizer.decode(codes)).sum())
        spread += float(np.square(block - mean).sum())
    return error / spread if spread else 0.0, float(seen.mean())
