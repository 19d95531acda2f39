"""A scored system of a recipe's work dir, and choosing among several."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.runtime.output import RECORD, finished, read_record
from espresso_ext.runtime.provenance import why_stale
from espresso_ext.scoring.comparison import SETS, is_outdated, references_id
from espresso_ext.scoring.details import errors_of, read_alignments
from espresso_ext.scoring.wer import Errors
from espresso_ext.stores.spec import FrameSpec
from espresso_ext.training.history import dev_loss, read_epochs

LATEST = "latest"
"""The folder of exp/ that holds links to the last run's results."""


class System:
    """A score folder, and the model whose folder it lies in at any depth."""

    def __init__(self, scores: Path) -> None:
        finished(scores, "best_wer", "the scores", 8)
        record = read_record(scores)
        self.scores, self.result = scores, record["result"]
        self.is_ours = record["step"] == "score"
        """False if the hypotheses were given as text, as the encoder's own transcripts are."""
        self.model = next((each for each in scores.parents if (each / "final.pt").exists()), scores.parent)
        decoded, trained = _result(scores.parent / "decode/dev"), _result(self.model)
        spec = decoded.get("lattices", {}).get("inputs", {}).get("spec")
        self.spec = FrameSpec.from_dict(spec) if spec else None
        self.objective: str | None = decoded.get("lattices", {}).get("objective")
        self.dev_loss: float | None = dev_loss(trained)

    @cached_property
    def why_stale(self) -> str:
        """Why its scores are not those that the present files would give, or "" if they are."""
        if is_outdated(self.scores):
            return f"the transcripts changed after {self.scores} was made"
        return why_stale(self.scores)

    @cached_property
    def dev_alignments(self) -> dict[str, list[tuple[str, str, str]]]:
        folder = self.scores / "dev/wer_details"
        return read_alignments(folder) if folder.exists() else {}

    @cached_property
    def dev_errors(self) -> Errors:
        return errors_of(self.dev_alignments)

    @cached_property
    def references(self) -> list[str]:
        """Fingerprints of its dev and test references. Only systems that share both can be compared."""
        return [references_id(self.scores, name) for name in SETS]

    def excess_over(self, other: "System") -> tuple[float, float]:
        """The 95% confidence interval of this system's dev WER minus the other's."""
        return self.dev_errors.minus(other.dev_errors).interval()

    def figures(self, exp: Path) -> dict[str, Any]:
        spec, command = self.spec, self.scores / "command.txt"
        codes = spec.codes if spec else None
        return {
            "name": str(self.scores.parent.relative_to(exp)),
            "kind": "tokens" if codes else "continuous" if spec else "gmm" if self.is_ours else "transcripts",
            "layer": spec and spec.layer,
            "quantizer": codes and f"{codes.type}-{codes.num_codebooks}x{codes.codebook_size}",
            "bit_rate": spec and spec.bit_rate,
            "dev_loss": self.dev_loss,
            **{
                name: {key: self.result[name].get(key) for key in ("wer", "interval", "cer")}
                for name in ("dev", "test")
            },
            "notes": self.result.get("notes", []),
            "epochs": read_epochs(self.model / "log"),
            "command": command.read_text(encoding="utf-8").strip() if command.exists() else None,
        }


def _result(folder: Path) -> dict[str, Any]:
    return read_record(folder)["result"] if (folder / RECORD).exists() else {}


def best_current(systems: Sequence[System]) -> System:
    """The best system on dev, among those that were scored on the same transcripts as the newest one.

    A pretrained model's own transcripts are chosen only if no system has been trained.
    """
    systems = [each for each in systems if each.is_ours] or systems
    latest = max(systems, key=lambda each: (each.scores / "best_wer").stat().st_mtime)
    rivals = (each for each in systems if each.references == latest.references)
    return min(rivals, key=lambda each: each.result["dev"]["wer"])


def choose(systems: Sequence[System]) -> tuple[System, list[System]]:
    """The best system on dev, and all those whose WER is within noise of the lowest. The dev loss breaks that tie."""
    lowest = min(systems, key=lambda each: (each.result["dev"]["wer"], each.dev_loss or 0))
    tied = [each for each in systems if each.excess_over(lowest)[0] <= 0]
    return min(tied, key=lambda each: each.dev_loss or np.inf), tied
