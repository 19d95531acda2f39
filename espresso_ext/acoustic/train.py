"""Stage 6: have fairseq's own trainer fit the network, then export it."""

import json
import sys
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path

from espresso_ext.acoustic.targets import LabelledFrames
from espresso_ext.errors import EspressoError, some
from espresso_ext.files import write_json
from espresso_ext.jobs import Jobs
from espresso_ext.output import Output, Result
from espresso_ext.quantizers.saved import SavedQuantizer


@dataclass(frozen=True)
class Settings:
    hidden_size: int
    num_layers: int
    dropout: float
    mask_prob: float
    epochs: int
    lr: float
    max_tokens: int
    seed: int


def train_am(
    train: LabelledFrames,
    valid: LabelledFrames,
    quantizer: Path | None,
    out_dir: Path,
    settings: Settings,
    device: str,
    jobs: Jobs,
) -> Result:
    train.inputs.spec.check(valid.inputs.spec, f"{train.inputs.path} holds", valid.inputs.path)
    if train.tree != valid.tree:
        raise EspressoError(
            f"{train.alignments.path} and {valid.alignments.path} come from different GMMs.", "Align both with one."
        )
    splits = {"train": train, "valid": valid}
    if quantizer and SavedQuantizer(quantizer).codes != train.inputs.spec.codes:
        raise EspressoError(f"{quantizer} did not make {train.inputs.path}.", "Give the quantizer of these tokens.")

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
        write_json(out.work / "stores.json", stores | {"quantizer": quantizer and str(quantizer.absolute())})
        log, call = out.log / "train_am.1.log", (out.work, train, quantizer, settings, device)
        [result] = jobs.call(out, _fit, [call], progress=lambda: _done(log) / settings.epochs)
        warnings = [
            f"{len(each.left_out)} in {name} lack frames or an alignment: {some(each.left_out)}."
            for name, each in splits.items()
            if each.left_out
        ]
        return result | {"warnings": warnings}

    inputs = {f"{name} inputs": each.inputs.id for name, each in splits.items()}
    inputs |= {f"{name} alignments": each.alignments.id for name, each in splits.items()}
    return Output(out_dir, "train_am", asdict(settings) | ({"tied": True} if quantizer else {}), inputs).make(build)


def _done(log: Path) -> int:
    """The last epoch that fairseq's log reports as ended."""
    lines = log.read_text(errors="replace").split("\n")[:-1] if log.exists() else []
    ended = [line.partition("| train |")[2] for line in lines if "| train |" in line]
    return json.loads(ended[-1])["epoch"] if ended else 0


def _fit(folder: Path, train: LabelledFrames, quantizer: Path | None, settings: Settings, device: str) -> Result:
    """Only the job loads fairseq."""
    from espresso_ext.tasks.trainer import fit

    return fit(folder, train, quantizer, settings, device)
