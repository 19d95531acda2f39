"""Adapting an encoder: store what its frozen blocks give, and train the blocks above them on that."""

from dataclasses import replace
from pathlib import Path

from espresso_ext.acoustic.targets import TARGETS
from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.dump import dump_features
from espresso_ext.encoders.feature_source import FeatureSource
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Result
from espresso_ext.stores.opening import open_features
from espresso_ext.training.settings import Adaptation, Extras, TrainingSettings
from espresso_ext.training.train import train_am


def adapt_encoder(
    sets: dict[str, tuple[DataDir, Path]],
    adaptation: Adaptation,
    settings: TrainingSettings,
    precision: str,
    frozen_dir: Path,
    out_dir: Path,
    device: str,
    jobs: Jobs,
) -> Result:
    """`sets` has the data dir and the targets of train and then of dev, under the names of their frozen features."""
    checkpoint = Checkpoint.open(adaptation.encoder)
    if not checkpoint.files or checkpoint.config.get("fairseq"):
        raise EspressoError(
            f"{checkpoint.name} is not a transformers model, and only those can be adapted.",
            "Give the model's hub name, or a folder that transformers has written.",
        )
    checkpoint.check_layer(adaptation.layer)
    frozen, supervised = adaptation.layer - adaptation.adapt_layers, []
    for name, (data, targets) in sets.items():
        source = FeatureSource(replace(checkpoint, lowest_layer=0), frozen, precision, device)
        dump_features(data, source, "float16", {frozen: frozen_dir / name}, jobs)
        precision = open_features(frozen_dir / name).source["precision"]  # Dev takes what `auto` chose for train.
        supervised.append(TARGETS[settings.objective.targets].open(frozen_dir / name, targets))
    train, dev = supervised
    extras = Extras(adaptation=replace(adaptation, encoder=checkpoint.name))
    return train_am(train, dev, extras, out_dir, settings, device, jobs)
