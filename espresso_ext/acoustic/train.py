"""Stage 6: have fairseq's own trainer fit the network, then export it."""

import json
import math
import shlex
import sys
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

import espresso_ext
from espresso_ext.acoustic.targets import LabelledFrames
from espresso_ext.errors import EspressoError, some
from espresso_ext.files import write_json
from espresso_ext.jobs import Jobs
from espresso_ext.output import Output, Result


@dataclass(frozen=True)
class Settings:
    hidden_size: int
    num_layers: int
    dropout: float
    epochs: int
    lr: float
    max_tokens: int
    seed: int
    extra: str


def train_am(
    train: LabelledFrames, valid: LabelledFrames, out_dir: Path, settings: Settings, device: str, jobs: Jobs
) -> Result:
    train.inputs.spec.check(valid.inputs.spec, f"{train.inputs.path} holds", valid.inputs.path)
    if train.tree != valid.tree:
        raise EspressoError(
            f"{train.alignments.path} and {valid.alignments.path} come from different GMMs.", "Align both with one."
        )
    splits = {"train": train, "valid": valid}

    def build(out: Output) -> Result:
        if find_spec("fairseq") is None:
            raise EspressoError(
                f"this step needs fairseq, which {sys.executable} lacks.",
                "Source path.sh on x86-64 Linux, or name a Python that has fairseq 0.12 in local/site.sh.",
            )
        stores = {
            name: {"inputs": str(each.inputs.path.absolute()), "alignments": str(each.alignments.path.absolute())}
            for name, each in splits.items()
        }
        write_json(out.work / "stores.json", stores)
        log = out.log / "fairseq.1.log"
        jobs.shell(out, "fairseq", _command(train, settings, device), progress=lambda: _done(log) / settings.epochs)
        [result] = jobs.call(out, _export, [(out.work, train)])
        lost = {name: each.left_out for name, each in splits.items() if each.left_out}
        return result | {
            "warnings": [f"{len(keys)} in {name} lack frames or an alignment: {some(keys)}." for name, keys in lost.items()]
        }

    inputs = {f"{name} inputs": each.inputs.id for name, each in splits.items()}
    inputs |= {f"{name} alignments": each.alignments.id for name, each in splits.items()}
    return Output(out_dir, "train_am", asdict(settings), inputs).make(build)


def _command(train: LabelledFrames, settings: Settings, device: str) -> str:
    """The rate rises, then falls to zero as the last epoch ends."""
    updates = settings.epochs * math.ceil(sum(train.lengths.values()) / settings.max_tokens)
    options = {
        "user-dir": Path(espresso_ext.__file__).parent,
        "task": "speech_recognition_hybrid",
        "arch": "speech_tdnn",
        "criterion": "subsampled_cross_entropy_with_accuracy",
        "hidden-sizes": settings.hidden_size,
        "kernel-sizes": [5] + [3] * (settings.num_layers - 1),
        "dilations": [min(layer + 1, 3) for layer in range(settings.num_layers)],
        "dropout": settings.dropout,
        "optimizer": "adam",
        "weight-decay": 0.05,
        "lr": settings.lr,
        "lr-scheduler": "polynomial_decay",
        "warmup-updates": min(updates // 10, 2000),
        "total-num-update": updates,
        "max-epoch": settings.epochs,
        "max-tokens": settings.max_tokens,
        "required-batch-size-multiple": 1,
        "seed": settings.seed,
        "num-workers": 0,
        "distributed-world-size": 1,
        "save-dir": "checkpoints",
        "save-interval-updates": 5000,
        "keep-interval-updates": 1,
        "log-format": "json",
    }
    words = [sys.executable, "-m", "fairseq_cli.train", ".", "--no-epoch-checkpoints"]
    words += [word for name, value in options.items() for word in (f"--{name}", str(value))]
    words += shlex.split(settings.extra)
    if device == "cpu":
        words.append("--cpu")
    return shlex.join(words)


def _done(log: Path) -> int:
    """The last epoch that fairseq's log reports as ended."""
    lines = log.read_text(errors="replace").split("\n")[:-1] if log.exists() else []
    ended = [line.partition("| train |")[2] for line in lines if "| train |" in line]
    return json.loads(ended[-1])["epoch"] if ended else 0


def _export(folder: Path, train: LabelledFrames) -> Result:
    from espresso_ext.tasks.tdnn import read_checkpoint

    model, summary = read_checkpoint(folder / "checkpoints/checkpoint_last.pt", train)
    model.save(folder / "final.pt")
    return summary
