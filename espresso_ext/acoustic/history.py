"""The course of a training run, from fairseq's log."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path

from espresso_ext.runtime.files import write_lines

_EARLIER = "earlier_runs.log"


def keep_log(logs: Path) -> None:
    """Before a run resumes, and its job's log starts afresh. `logs` is a model's log folder."""
    if text := read_log(logs):
        write_lines(logs / _EARLIER, [text])


def read_log(logs: Path) -> str:
    files = [logs / _EARLIER, *sorted(logs.glob("train_am.*.log"))]
    return "\n".join(file.read_text(errors="replace") for file in files if file.exists())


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
