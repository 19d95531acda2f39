"""Stage 4: fit a quantizer to a feature store, and measure it."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from espresso_ext.quantizers import quantizer_class
from espresso_ext.quantizers.base import Quantizer
from espresso_ext.quantizers.sampling import sample_runs
from espresso_ext.quantizers.saved import save_quantizer
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest_files
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.stores.base import Store

_MEASURED_FRAMES = 50_000


def train_quantizer(
    features: Store, valid: Store | None, out_dir: Path, settings: QuantizerSettings, device: str, jobs: Jobs
) -> Result:
    settings, inputs = settings.completed(features.width), {"features": features.id}
    if valid is not None:
        features.spec.check(valid.spec, f"{features.path} holds", valid.path)
        inputs["valid"] = valid.id
    if settings.config:
        inputs["config"] = digest_files(settings.config)
    check_enough(features, settings)

    def build(out: Output) -> Result:
        progress = out.work / ".progress"
        call = (features, valid, settings, device, out.work)
        done = (
            (lambda: float(progress.read_text()) if progress.exists() else 0) if settings.type == "repcodec" else None
        )
        return jobs.call(out, _train, [call], done)[0]

    shaping = {name: value for name, value in asdict(settings).items() if value is not None and name != "config"}
    return Output(out_dir, "train_quantizer", shaping, inputs).make(build)


def check_enough(features: Store, settings: QuantizerSettings) -> None:
    size, available = settings.codebook_size, sum(features.lengths().values())
    if available < size:
        raise EspressoError(
            f"{features.path} has {available} frames, too few for {size} codes.", "Lower --codebook-size, or add audio."
        )
    if (allowed := settings.frames_in_memory(features.width)) < size:
        raise EspressoError(f"{settings.max_memory} MB hold {allowed} frames, for {size} codes.", "Raise --max-memory.")


def _train(features: Store, valid: Store | None, settings: QuantizerSettings, device: str, folder: Path) -> Result:
    quantizer, result = fit_and_measure(features, valid, settings, device, folder)
    save_quantizer(quantizer, folder, features)
    return result


def fit_and_measure(
    features: Store, valid: Store | None, settings: QuantizerSettings, device: str, scratch: Path
) -> tuple[Quantizer, Result]:
    features.check_values()
    held_out = valid is not None and any(valid.lengths().values())
    measured = valid if valid is not None and held_out else features
    count = min(_MEASURED_FRAMES, settings.frames_in_memory(features.width))
    for _ in sample_runs(measured, count, settings.seed):
        pass  # A NaN there must not wait for the end of the training.
    quantizer, used = quantizer_class(settings.type).train(features, settings, device, scratch)
    error, use = measure(quantizer, sample_runs(measured, count, settings.seed))
    summary = (
        f"{settings.type} {settings.num_codebooks}x{settings.codebook_size} from {used} frames; "
        f"{'held-out' if held_out else 'training'} error {error:.3f}, with {use:.0%} of the codes in use"
    )
    return quantizer, {"summary": summary, "error": error, "codebook_use": use, "held_out": held_out, "frames": used}


def measure(quantizer: Quantizer, utterances: Iterable[np.ndarray]) -> tuple[float, float]:
    """The relative error, and the share of the codes that occur."""
    seen = np.zeros((quantizer.num_codebooks, quantizer.codebook_size), bool)

    def rebuilt(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = quantizer.encode(frames)
        seen[np.arange(quantizer.num_codebooks), codes] = True
        return frames, quantizer.decode(codes)

    return relative_error(map(rebuilt, utterances)), float(seen.mean())


def relative_error(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """sum |x - x'|^2 / sum |x - mean|^2, of frames x and their reconstructions x'."""
    count, error, squares, total = 0, 0.0, 0.0, np.zeros(1)
    for frames, decoded in pairs:
        frames = frames[: len(decoded)].astype(np.float64)  # A stride leaves the last few without a code.
        error += np.square(frames - decoded[: len(frames)]).sum()
        count, squares, total = count + len(frames), squares + np.square(frames).sum(), total + frames.sum(0)
    spread = squares - np.square(total).sum() / max(count, 1)
    return float(error / spread) if spread > 0 else 0.0
