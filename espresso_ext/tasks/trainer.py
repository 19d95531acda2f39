"""Running fairseq's own trainer on our task, and exporting what it made."""

import math
import os
import shlex
import subprocess
import sys
from pathlib import Path

import espresso_ext
from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.cut_inputs import CutInputs
from espresso_ext.acoustic.model import LF_MMI, load_model
from espresso_ext.acoustic.settings import Settings
from espresso_ext.acoustic.targets import open_supervised
from espresso_ext.device import choose_device
from espresso_ext.output import Result
from espresso_ext.pickles import load_torch
from espresso_ext.tasks.criteria import CROSS_ENTROPY
from espresso_ext.tasks.cuts import CutDataset, count_batches
from espresso_ext.tasks.datasets import FrameDataset
from espresso_ext.tasks.distillation import SUFFIX


def fit(folder: Path, inputs: Path, targets: Path, settings: Settings, device: str) -> Result:
    """Train on the stores that `folder` names, resuming from any checkpoint there, and write `final.pt`."""
    options = (
        _common(settings, _count_batches(inputs, targets, settings))
        | _network(settings)
        | _criterion(settings, targets)
    )
    if settings.distillation_layer:
        options |= {
            name: getattr(settings, name) for name in ("distillation_layer", "codebook_loss", "codebook_loss_scale")
        }
        options["criterion"] = f"{options['criterion']}{SUFFIX}"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]
    command = [sys.executable, "-m", "fairseq_cli.train", os.fspath(folder), *flags, "--no-epoch-checkpoints"]
    command += ["--autocast"] * settings.autocast
    chosen = choose_device(device)
    command += ["--cpu"] if chosen.type == "cpu" else ["--device-id", str(chosen.index or 0)]
    print(shlex.join(command), flush=True)
    if status := subprocess.run(command, cwd=folder).returncode:
        raise SystemExit(status)

    last = folder / "checkpoints/checkpoint_last.pt"
    load_model(last).save(folder / "final.pt")
    loss = load_torch(last)["extra_state"]["val_loss"] * math.log(2)
    name = "LF-MMI loss" if settings.is_chain else "cross-entropy"
    return {
        "summary": f"dev {name} {loss:.3f} nats a frame",
        "dev_lf_mmi" if settings.is_chain else "dev_cross_entropy": loss,
    }


def _count_batches(inputs: Path, targets: Path, settings: Settings) -> int:
    data = open_supervised(inputs, targets, settings.is_chain)
    if isinstance(data.inputs, CutInputs):
        return count_batches(
            CutDataset(data, {}, True).loader(settings.max_tokens, seed=settings.seed, num_workers=0), 1
        )
    dataset = FrameDataset(data, settings.max_tokens, Chunking.of(vars(settings)))
    return len(dataset.batch_by_size(dataset.ordered_indices(), settings.max_tokens))


def _common(settings: Settings, batches: int) -> dict[str, object]:
    """The learning rate rises, then falls to zero as the last epoch ends."""
    updates = settings.epochs * batches
    same = ("lr", "max_tokens", "seed", "dropout", "mask_prob", "specaugment_config", *Chunking.__dataclass_fields__)
    return {name: getattr(settings, name) for name in same} | {
        "user_dir": Path(espresso_ext.__file__).parent,
        "task": "speech_recognition_hybrid",
        "global_cmvn_stats_path": "cmvn.npz" if settings.cmvn else None,
        "optimizer": "adam",
        "weight_decay": 0.05,
        "lr_scheduler": "polynomial_decay",
        "warmup_updates": min(updates // 10, 2000),
        "total_num_update": updates,
        "max_epoch": settings.epochs,
        "required_batch_size_multiple": 1,
        "num_workers": settings.num_workers,
        "distributed_world_size": 1,
        "save_interval_updates": 5000,
        "keep_interval_updates": 1,
        "log_format": "json",
    }


def _network(settings: Settings) -> dict[str, object]:
    width, layers, stride = settings.hidden_size, settings.num_layers, settings.subsampling
    if settings.am == "tdnn":
        return {
            "arch": "speech_tdnn",
            "hidden_sizes": width,
            "kernel_sizes": [5] + [3] * (layers - 1),
            "strides": [stride] + [1] * (layers - 1),
            "dilations": [min(layer + 1, 3) for layer in range(layers)],
            "dropout_in": 0,
        }
    # A token's embedding has no frequencies, so the front end is one convolution over time alone.
    front_end = {
        "encoder_conv_channels": [width],
        "encoder_conv_kernel_sizes": [(5, 1)],
        "encoder_conv_strides": [(stride, 1)],
    }
    front_end |= {"feat_in_channels": 0}
    if settings.am == "lstm":
        return front_end | {
            "arch": "speech_lstm_encoder_model",
            "encoder_rnn_hidden_size": width,
            "encoder_rnn_layers": layers,
        }
    sizes = {"encoder_embed_dim": width, "encoder_ffn_embed_dim": 2 * width, "encoder_layers": layers}
    return (
        front_end
        | sizes
        | {"arch": "speech_transformer_encoder_model", "attention_dropout": 0, "activation_dropout": 0}
    )


def _criterion(settings: Settings, targets: Path) -> dict[str, object]:
    if not settings.is_chain:
        return {"criterion": CROSS_ENTROPY}
    return {
        "criterion": LF_MMI,
        "denominator_fst_path": targets / "den.fst",
        "leaky_hmm_coefficient": 0.1,
        "frame_xent_coefficient": settings.xent,
        "output_l2_regularization_coefficient": settings.l2,
        "best_checkpoint_metric": "nll_loss",
        "clip_norm": 5,
    }
