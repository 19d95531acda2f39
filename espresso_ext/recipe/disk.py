"""An estimate of the disk space that a large recipe needs."""

import shutil

from espresso_ext.recipe.folders import Experiment
from espresso_ext.runtime.errors import warn

# Megabytes for an hour of speech.
_FLAC, _KALDI, _FEATURE_DIMENSION, _CODEBOOK = 60, 100, 0.72, 0.36
_KALDI_MODELS = 2000


def estimate_disk(experiment: Experiment, eval_hours: float, download_gigabytes: float) -> str:
    """Describe what a run from nothing needs, and warn if the disk has less. The encoder is taken to be a large one."""
    options = experiment.options
    hours = (options.hours or 0) * (3 if options.speed_perturb else 1)
    if experiment.train_set in experiment.feature_sets:
        stored_hours = hours / 2 if experiment.dtype == "float16" else hours
    elif experiment.quantizer_set in experiment.feature_sets:
        stored_hours = min(experiment.sizes.quantizer_hours or hours, hours)
    else:
        stored_hours = 0
    streams = experiment.choice.num_streams
    dimension = 160 if options.encoder == "fbank" else 1024 * streams  # fbank has 80 values, at twice the frame rate.
    megabytes = {
        "of audio and LMs": download_gigabytes * 1000 + (hours * _FLAC if options.speed_perturb else 0),
        "for Kaldi": (hours + eval_hours) * _KALDI + _KALDI_MODELS,
        "of features": (stored_hours + eval_hours) * dimension * _FEATURE_DIMENSION,
        "of tokens": (hours + eval_hours) * streams * experiment.choice.num_codebooks * _CODEBOOK,
    }
    work_dir = options.work_dir.absolute()
    free = shutil.disk_usage(next(each for each in (work_dir, *work_dir.parents) if each.is_dir())).free / 1e6
    if (total := sum(megabytes.values())) > free:
        warn("a run from nothing may fill the disk. Give a --work-dir with more room, or a --corpus-dir.")
    parts = ", ".join(f"{max(size / 1000, 1):.0f} {name}" for name, size in megabytes.items())
    return f"# Disk: about {total / 1000:.0f} GB ({parts}); {free / 1000:.0f} GB are free."
