"""The training job: run fairseq-train on our task, and export its last checkpoint."""

import math
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from dataclasses import asdict, fields
from pathlib import Path

import torch

import espresso_ext
from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.cut_inputs import CutInputs
from espresso_ext.acoustic.model import load_model
from espresso_ext.acoustic.options import DistillationOptions
from espresso_ext.acoustic.targets import TARGETS
from espresso_ext.compute.device import choose_device
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.trainable import TrainableBlocks
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import replacing
from espresso_ext.runtime.launcher import available_cores
from espresso_ext.runtime.output import Result
from espresso_ext.runtime.pickles import load_torch
from espresso_ext.runtime.processes import exit_status
from espresso_ext.runtime.values import flag
from espresso_ext.tasks.criteria import CRITERION_NAMES, DISTILLED
from espresso_ext.tasks.cuts import CutDataset, count_batches
from espresso_ext.tasks.datasets import FrameDataset
from espresso_ext.training.settings import Adaptation, Extras, TrainingSettings

_JOIN_SECONDS = 24 * 3600
"""How long a node waits for the queue to start the other nodes."""


def fit(
    folder: Path, inputs: Path, targets: Path, settings: TrainingSettings, extras: Extras, device: str, node: int
) -> Result:
    """Train on the stores named in `folder`, resuming from any checkpoint there. Node 0 then writes the result."""
    updates = settings.epochs * math.ceil(_count_batches(inputs, targets, settings) / settings.parts)
    options = _common_flags(settings, updates, folder) | _criterion_flags(settings)
    options |= _start_flags(extras.init) if extras.init else _network_flags(settings)
    options |= _adaptation_flags(extras.adaptation, settings, updates) if extras.adaptation else {}
    flags = [f"{flag(name)}={value}" for name, value in options.items() if value is not None]
    launcher, device_flags, variables = _device_setup(settings, device)
    # The job runs in `folder`. Its full path is not passed, since fairseq would split it at any colon.
    command = [
        sys.executable,
        *launcher,
        "-m",
        "fairseq_cli.train",
        ".",
        *flags,
        *device_flags,
        "--no-epoch-checkpoints",
    ]
    if settings.autocast:
        command.append("--autocast")
    last = folder / str(options["save_dir"]) / "checkpoint_last.pt"
    if node == 0:
        _repair_checkpoints(last)
    print(shlex.join(command), flush=True)
    if status := subprocess.run(command, cwd=folder, env=os.environ | variables).returncode:
        raise SystemExit(exit_status(status))
    if node > 0:
        return {}

    stored = load_torch(last)
    if extras.adaptation:
        _save_encoder(stored["model"], extras.adaptation, folder)
    else:
        load_model(last).save(folder / "final.pt")
    loss = stored["extra_state"]["val_loss"] * math.log(2)
    return {"summary": f"dev {settings.objective.title} loss {loss:.3f} nats a frame", "dev_loss": loss}


def _save_encoder(weights: dict[str, torch.Tensor], adaptation: Adaptation, folder: Path) -> None:
    numbers = range(adaptation.layer - adaptation.adapt_layers, adaptation.layer)
    blocks = TrainableBlocks(Checkpoint.open(adaptation.encoder), numbers)
    blocks.load_state_dict({name: weights[f"blocks.{name}"] for name in blocks.state_dict()})
    if not all(weight.isfinite().all() for weight in blocks.weights):
        raise EspressoError("the encoder's weights have become NaN or infinite.", "Give a lower --encoder-lr.")
    blocks.save_encoder(folder)


def _device_setup(settings: TrainingSettings, device: str) -> tuple[list[str], list[str], dict[str, str]]:
    """The launcher's arguments, fairseq's flags and the environment variables that select the devices."""
    chosen, count, nodes = choose_device(device), settings.num_processes, settings.num_nodes
    flags, variables = [f"--distributed-world-size={count * nodes}"], {}
    if chosen.type == "cpu":
        flags.append("--cpu")
    else:  # fairseq takes the first GPUs that it sees.
        total = torch.cuda.device_count()
        if count > total:
            raise EspressoError(f"--num-processes is {count}, but the job sees {total} GPUs.", "Give each process one.")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(total)))).split(",")
        first = chosen.index if ":" in device else chosen.index * count
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(visible[(first + number) % total] for number in range(count))
    if count * nodes == 1:
        return [], flags, variables
    # legacy_ddp sums the gradients once a batch is done, so a part that runs out of memory can be done again.
    flags += ["--ddp-backend=legacy_ddp", "--load-checkpoint-on-all-dp-ranks"]
    if chosen.type == "cpu":
        flags.append("--distributed-backend=gloo")
    variables["OMP_NUM_THREADS"] = str(max(1, available_cores() // count))
    # The nodes meet through a file, so none needs to know where a queue has put the others.
    meeting = [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=.rendezvous",
        f"--rdzv-conf=store_type=file,join_timeout={_JOIN_SECONDS}",
    ]
    torchrun = ["-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc-per-node={count}"]
    return torchrun + (meeting if nodes > 1 else ["--standalone"]), flags, variables


def _repair_checkpoints(last: Path) -> None:
    """Drop truncated checkpoints. fairseq's last one is a plain copy, which a kill or a full disk can cut short."""
    for file in [*last.parent.glob("*.tmp"), *last.parent.glob("*.pt")]:
        if file.name == "crash.pt" or file.suffix == ".tmp" or not _is_whole(file):
            file.unlink()
    if not last.exists() and (others := list(last.parent.glob("checkpoint*.pt"))):
        with replacing(last) as temporary:
            shutil.copyfile(max(others, key=lambda file: file.stat().st_mtime_ns), temporary)


def _is_whole(checkpoint: Path) -> bool:
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile:
        return False


def _count_batches(inputs: Path, targets: Path, settings: TrainingSettings) -> int:
    data = TARGETS[settings.objective.targets].open(inputs, targets, settings.frame_shift, settings.codebook_size)
    frames = settings.max_tokens // settings.parts
    if isinstance(data.inputs, CutInputs):
        return count_batches(CutDataset(data, {}, True).loader(frames, seed=settings.seed, num_workers=0), 1)
    dataset = FrameDataset(data, frames, settings.chunking)
    return len(dataset.batch_by_size(dataset.ordered_indices(), frames))


def _common_flags(settings: TrainingSettings, updates: int, folder: Path) -> dict[str, object]:
    """The learning rate rises, then falls to zero as the last epoch ends."""
    same = ("lr", "update_freq", "seed", "dropout", "mask_prob", "specaugment_config", *Chunking.__dataclass_fields__)
    return {name: getattr(settings, name) for name in same} | {
        "user_dir": Path(espresso_ext.__file__).parent,
        "task": "speech_recognition_hybrid",
        "global_cmvn_stats_path": "cmvn.npz" if (folder / "cmvn.npz").exists() else None,
        "optimizer": "adam",
        "weight_decay": 0.05,
        "lr_scheduler": "polynomial_decay",
        "warmup_updates": min(updates // 10, 2000),
        "total_num_update": updates,
        "max_epoch": settings.epochs,
        "required_batch_size_multiple": 1,
        "num_workers": settings.num_workers,
        "max_tokens": settings.max_tokens // settings.parts,
        "save_dir": "checkpoints",
        "save_interval_updates": 5000,
        "keep_interval_updates": 1,
        "log_format": "json",
    }


def _adaptation_flags(adaptation: Adaptation, settings: TrainingSettings, updates: int) -> dict[str, object]:
    """The checkpoints are large. They lie in a hidden folder, which goes when the step is done."""
    return {
        "task": "encoder_adaptation",
        "optimizer": "adaptation_adam",
        "encoder": adaptation.encoder,
        "adapt_layers": adaptation.adapt_layers,
        "encoder_lr_scale": adaptation.encoder_lr / settings.lr,
        "span_mask_prob": adaptation.span_mask_prob,
        "frozen_updates": min(updates // 8, 2000),
        "clip_norm": 1,
        "save_dir": ".checkpoints",
        "save_interval_updates": 500,
    }


def _start_flags(file: Path) -> dict[str, object]:
    """The trained model's network, with this run's dropout and masking."""
    network = load_model(file).network
    shape = {name: value for name, value in asdict(network.config).items() if name not in ("dropout", "mask_prob")}
    return shape | {"arch": network.names[0], "feat_in_channels": network.ends.in_channels, "init_model": file}


def _network_flags(settings: TrainingSettings) -> dict[str, object]:
    width, layers, stride = settings.hidden_size, settings.num_layers, settings.subsampling
    if settings.am == "tdnn" and settings.objective.targets == "transcripts" and layers > 1:
        # A narrow first layer and a short context keep CTC from memorising, and residual layers speed up its start.
        shape = {"kernel_sizes": [1, 5] + [3] * (layers - 2), "strides": [1, stride] + [1] * (layers - 2)}
        return shape | {
            "arch": "speech_tdnn",
            "hidden_sizes": width,
            "dilations": 1,
            "residual": True,
            "dropout_in": 0.1,
        }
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
        "feat_in_channels": 0,
    }
    if settings.am == "lstm":
        return front_end | {
            "arch": "speech_lstm_encoder_model",
            "encoder_rnn_hidden_size": width,
            "encoder_rnn_layers": layers,
        }
    sizes = {"encoder_embed_dim": width, "encoder_ffn_embed_dim": 2 * width, "encoder_layers": layers}
    no_dropout = {"attention_dropout": 0, "activation_dropout": 0}
    return front_end | sizes | {"arch": "speech_transformer_encoder_model"} | no_dropout


def _criterion_flags(settings: TrainingSettings) -> dict[str, object]:
    objective, name = settings.objective, CRITERION_NAMES[settings.criterion]
    flags = objective.fairseq_flags(objective.Options(**settings.objective_options))
    if not settings.distillation_layer:
        return {"criterion": name} | flags
    distillation = {each.name: getattr(settings, each.name) for each in fields(DistillationOptions)}
    return {"criterion": name + DISTILLED} | flags | distillation
