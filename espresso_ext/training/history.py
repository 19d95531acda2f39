"""The losses of a training run, from fairseq's log and from the step's result."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from espresso_ext.runtime.files import write_lines

_EARLIER = "earlier_runs.log"


def keep_log(logs: Path) -> None:
    """Save the log so far, because a resumed job overwrites its log. `logs` is a model's log folder."""
    if text := read_log(logs):
        write_lines(logs / _EARLIER, [text])


def read_log(logs: Path) -> str:
    files = [logs / _EARLIER, *sorted(logs.glob("*.[0-9]*.log"))]
    return "\n".join(file.read_text(errors="replace") for file in files if file.exists())


def dev_loss(result: Mapping[str, Any]) -> float | None:
    """The final dev loss in train_am.py's result, whatever the objective. Older results name it after the objective."""
    return next((result[key] for key in ("dev_loss", "dev_cross_entropy", "dev_lf_mmi") if key in result), None)


def read_epochs(logs: Path) -> list[dict[str, float]]:
    """Each epoch's `train` and `dev` loss, in nats a frame."""
    epochs: dict[int, dict[str, float]] = {}
    for line in re.findall(r'\{"epoch": .*\}', read_log(logs)):
        with suppress(ValueError):  # A kill may have cut the line.
            logged = json.loads(line)
            for part, name in (("train", "train_loss"), ("dev", "valid_loss")):
                if name in logged:
                    epochs.setdefault(logged["epoch"], {})[part] = float(logged[name]) * math.log(2)
    return [{"epoch": epoch} | losses for epoch, losses in sorted(epochs.items()) if "train" in losses]


def epochs_done(logs: Path) -> float:
    """The epochs that have been trained, with the part of the current one, which fairseq logs every 100 updates."""
    return max([len(read_epochs(logs)), *map(float, re.findall(r'"update": (\d+\.\d+)', read_log(logs)))])
