"""Stage 4: fit a quantizer to a feature store, and measure it."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from espresso_ext.data.datadir import DataDir
from espresso_ext.quantizers.kinds import KINDS
from espresso_ext.quantizers.outliers import OUTLIER_DISTANCE, Outliers
from espresso_ext.quantizers.sampling import sample_runs
from espresso_ext.quantizers.settings import QuantizerSettings
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest_files
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.stores.base import Store
from espresso_ext.stores.held_out import dev_split, divide, without

if TYPE_CHECKING:
    from espresso_ext.quantizers.base import Quantizer

_MEASURED_FRAMES = 50_000


def train_quantizer(
    features: Store, valid: Store | None, out_dir: Path, settings: QuantizerSettings, device: str, jobs: Jobs
) -> Result:
    settings = replace(settings, num_streams=features.spec.num_streams).completed(features.width)
    train, held_out = divide(features)
    inputs = {"features": train.id} | {f"held out {number}": each.id for number, each in enumerate(held_out)}
    if valid is not None:
        held_out.append(valid := dev_split(valid))
        features.spec.check(valid.spec, f"{features.path} holds", valid.path)
        inputs["valid"] = valid.id
    for name, value in settings.options.items():
        if isinstance(value, Path):
            inputs[name] = DataDir(value).text_id() if name == "transcripts" else digest_files(value)
    _check_enough(train, settings)

    def build(out: Output) -> Result:
        def progress() -> float:
            return sum(float(file.read_text()) for file in out.work.rglob(".progress")) / settings.num_streams

        used = without(train, held_out)
        call = (used, valid, settings, device, out.work)
        [result] = jobs.call(out, _train, [call], progress if KINDS[settings.type].reports_progress else None)
        if len(used) < len(features):
            result["summary"] += f"\n  {left_out(features, train, used)}"
        return result

    recorded = settings.recorded() | {"outlier_distance": OUTLIER_DISTANCE}
    return Output(out_dir, "train_quantizer", recorded, inputs).make(build)


def left_out(features: Store, train: Store, used: Store) -> str:
    """What a quantizer is not trained on. `train` is the training split of `features`, and `used` is a part of that."""
    counts = {"of other splits than train": len(features) - len(train), "that are held out too": len(train) - len(used)}
    reasons = " and ".join(f"{count} {reason}" for reason, count in counts.items() if count)
    return f"trained on {len(used)} of the {len(features)} utterances of {features.path}, without {reasons}"


def _check_enough(features: Store, settings: QuantizerSettings) -> None:
    """Refuse settings under which a codebook would have more codes than there are frames to train on."""
    size, available = settings.codebook_size, sum(features.lengths().values())
    if available < size:
        raise EspressoError(
            f"{features.path} has {available} frames, too few for {size} codes.", "Lower --codebook-size, or add audio."
        )
    if (allowed := settings.frames_in_memory(features.width // settings.num_streams)) < size:
        raise EspressoError(
            f"{settings.max_memory} MB hold only {allowed} frames, too few for {size} codes.", "Raise --max-memory."
        )


def _train(features: Store, valid: Store | None, settings: QuantizerSettings, device: str, folder: Path) -> Result:
    logging.basicConfig(level=logging.INFO, format="%(message)s")  # This is a job, so the lines go to its log.
    quantizer, result = fit_and_measure(features, valid, settings, device, folder)
    quantizer.write_files(folder)
    return result


def fit(features: Store, settings: QuantizerSettings, device: str, scratch: Path) -> tuple["Quantizer", int]:
    """A quantizer that knows which features it was trained on, and the number of frames that it saw."""
    import torch

    from espresso_ext.compute.device import choose_device
    from espresso_ext.quantizers.base import quantizer_class
    from espresso_ext.quantizers.streams import Streams

    _check_enough(features, settings)
    features.check_values()
    trainer = Streams if settings.num_streams > 1 else quantizer_class(settings.type)
    # Training needs gradients and float32, even if the caller has turned them off to run an encoder.
    # Inside another autocast, even one that is off, a trainer's own would cache its weights from the first step on.
    no_autocast = torch.autocast(choose_device(device).type, enabled=False, cache_enabled=False)
    with torch.inference_mode(False), torch.enable_grad(), no_autocast:
        quantizer, frames = trainer.train(features, settings, device, scratch)
    quantizer.features, quantizer.precision = features.spec, features.source.get("precision")
    return quantizer, frames


def fit_and_measure(
    features: Store, valid: Store | None, settings: QuantizerSettings, device: str, scratch: Path
) -> tuple["Quantizer", Result]:
    """Train a quantizer, and measure it on `valid`, or on the training frames if there is none."""
    held_out = valid is not None and any(valid.lengths().values())
    measured = valid if valid is not None and held_out else features
    count = min(_MEASURED_FRAMES, settings.frames_in_memory(features.width))
    for _ in sample_runs(measured, count, settings.seed):
        pass  # Reading checks the frames, so a NaN among them is reported before the training and not after it.
    quantizer, used = fit(features, settings, device, scratch)
    error, use = measure(quantizer, sample_runs(measured, count, settings.seed))
    streams = f"{settings.num_streams} streams of " if settings.num_streams > 1 else ""
    summary = (
        f"{streams}{settings.type} {settings.num_codebooks}x{settings.codebook_size} from {used} frames; "
        f"{'held-out' if held_out else 'training'} error {error:.3f}, with {use:.0%} of the codes in use"
    )
    return quantizer, {"summary": summary, "error": error, "codebook_use": use, "held_out": held_out, "frames": used}


def measure(quantizer: "Quantizer", utterances: Iterable[np.ndarray]) -> tuple[float, float]:
    """The relative reconstruction error on these utterances, and the share of the codes that they use."""
    seen = np.zeros((quantizer.num_codebooks, quantizer.codebook_size), bool)

    def with_reconstruction(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = quantizer.encode(frames)
        seen[np.arange(quantizer.num_codebooks), codes] = True
        return frames, quantizer.decode(codes)

    return relative_error(map(with_reconstruction, utterances)), float(seen.mean())


def relative_error(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """sum |x - y|^2 / sum |x - mean|^2, for pairs of frames x and their reconstructions y. Outliers are left out."""
    runs, errors = [], []
    for frames, decoded in pairs:
        runs.append(frames := frames[: len(decoded)].astype(np.float32, copy=False))  # A stride skips the last frames.
        errors.append(np.square(frames - decoded[: len(frames)], dtype=np.float64).sum(1))
    if any(map(len, runs)) and (outliers := Outliers.find(np.concatenate(runs))):
        ordinary = [~outliers.among(run) for run in runs]
        runs, errors = ([each[kept] for each, kept in zip(part, ordinary, strict=True)] for part in (runs, errors))
    mean = sum(run.sum(0, dtype=np.float64) for run in runs) / max(sum(map(len, runs)), 1)
    spread = sum(np.square(run - mean).sum() for run in runs)
    return float(sum(each.sum() for each in errors) / spread) if spread > 0 else 0.0
