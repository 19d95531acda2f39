"""Running fairseq's own trainer on our task, and exporting what it made."""

import math
import os
import shlex
import subprocess
import sys
from pathlib import Path

import torch

import espresso_ext
from espresso_ext.acoustic.embedding import untie
from espresso_ext.acoustic.model import AcousticModel
from espresso_ext.acoustic.targets import LabelledFrames
from espresso_ext.acoustic.train import Settings
from espresso_ext.device import choose_device
from espresso_ext.output import Result
from espresso_ext.tasks.hybrid import FrameDataset
from espresso_ext.tasks.tdnn import TdnnConfig, TdnnModel


def fit(folder: Path, train: LabelledFrames, quantizer: Path | None, settings: Settings, device: str) -> Result:
    """Train on the stores that `folder` names, resuming from any checkpoint there, and write `final.pt`."""
    config = TdnnConfig(
        hidden_sizes=str(settings.hidden_size),
        kernel_sizes=str([5] + [3] * (settings.num_layers - 1)),
        dilations=str([min(layer + 1, 3) for layer in range(settings.num_layers)]),
        dropout=settings.dropout,
        mask_prob=settings.mask_prob,
    )
    command = [sys.executable, "-m", "fairseq_cli.train", os.fspath(folder), *_options(train, settings, config)]
    chosen = choose_device(device)
    command += ["--cpu"] if chosen.type == "cpu" else ["--device-id", str(chosen.index or 0)]
    print(shlex.join(command), flush=True)
    if status := subprocess.run(command, cwd=folder).returncode:
        raise SystemExit(status)

    stored = torch.load(folder / "checkpoints/checkpoint_last.pt", map_location="cpu", weights_only=True)
    model = TdnnModel(config, train, quantizer)
    model.load_state_dict(stored["model"])
    if quantizer:
        untie(model.encoder.embedding)
    AcousticModel(model.encoder, model.state_prior, train.inputs.spec, train.tree).save(folder / "final.pt")
    loss = stored["extra_state"]["val_loss"] * math.log(2)
    return {"summary": f"dev cross-entropy {loss:.3f} nats a frame", "dev_cross_entropy": loss}


def _options(train: LabelledFrames, settings: Settings, config: TdnnConfig) -> list[str]:
    """The learning rate rises, then falls to zero as the last epoch ends."""
    dataset = FrameDataset(train, settings.max_tokens)
    updates = settings.epochs * len(dataset.batch_by_size(dataset.ordered_indices(), settings.max_tokens))
    options = {
        "user_dir": Path(espresso_ext.__file__).parent,
        "task": "speech_recognition_hybrid",
        "criterion": "subsampled_cross_entropy_with_accuracy",
        "arch": "speech_tdnn",
        **{name: getattr(config, name) for name in TdnnConfig.__annotations__},
        "optimizer": "adam",
        "weight_decay": 0.05,
        "lr": settings.lr,
        "lr_scheduler": "polynomial_decay",
        "warmup_updates": min(updates // 10, 2000),
        "total_num_update": updates,
        "max_epoch": settings.epochs,
        "max_tokens": settings.max_tokens,
        "required_batch_size_multiple": 1,
        "seed": settings.seed,
        "num_workers": 0,
        "distributed_world_size": 1,
        "save_interval_updates": 5000,
        "keep_interval_updates": 1,
        "log_format": "json",
    }
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()] + ["--no-epoch-checkpoints"]
