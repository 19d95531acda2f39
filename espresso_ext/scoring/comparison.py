"""Comparing scored systems. Error rates are comparable only if they were counted against the same references."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from espresso_ext.runtime.errors import warn
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.output import Result, finished, read_record
from espresso_ext.runtime.provenance import changed_inputs, why_stale
from espresso_ext.scoring.details import read_alignments

SETS = {"dev": "dev", "test": "."}
"""Where each set's files are in a score dir."""


def read_scores(score_dir: Path) -> Result:
    finished(score_dir, "best_wer", "the scores (and stage 2 the baseline's)", 8)
    return read_record(score_dir)["result"]


def references_id(score_dir: Path, name: str) -> str:
    """A fingerprint of the references that one set was scored against."""
    if recorded := read_scores(score_dir)[name].get("references"):
        return recorded
    # Older score dirs do not record it, but their error details hold every reference word.
    rows = read_alignments(score_dir / SETS[name] / "wer_details")
    return digest({key: [word for word, _, operation in row if operation != "I"] for key, row in rows.items()})


def same_references(first: Path, second: Path) -> bool:
    """Whether two score dirs have the same references, on dev and on test."""
    return all(references_id(first, name) == references_id(second, name) for name in SETS)


def is_outdated(score_dir: Path) -> bool:
    """Whether the transcripts that it was scored against have been edited since."""
    return any(file.name == "text" for file in changed_inputs(score_dir))


def comparable_systems(score_dirs: Sequence[Path]) -> dict[str, Path]:
    """The score dirs by their systems' names. One that is stale, or has other references than the last, is left out."""
    folders = [Path(os.path.normpath(folder.absolute())) for folder in score_dirs]
    # A system is named after the folder that holds its `score`.
    systems = [folder.parent if folder.name == "score" else folder for folder in folders]
    shared = Path(os.path.commonpath([system.parent for system in systems]))
    named: dict[str, Path] = {}
    for folder, system in zip(score_dirs, systems, strict=True):
        if not same_references(folder, score_dirs[-1]):
            warn(
                f"{folder} was scored on other references than {score_dirs[-1]}, so the table leaves it out.\n"
                "To compare them, score it again. A recipe scores its GMM in stage 2."
            )
        elif folder != score_dirs[-1] and (why := why_stale(folder)):
            warn(f"{folder} is out of date, so the table leaves it out: {why}.")
        else:
            named.pop(name := str(system.relative_to(shared)), None)
            named[name] = folder
    return named


def results_table(systems: Mapping[str, Path], more_tables: Sequence[str] = ()) -> str:
    """A row for each system, `more_tables`, and then the last system's notes and test results in Kaldi's form."""
    lines = ["dev WER  test WER  95% interval  LM weight  penalty  system"]
    for name, folder in systems.items():
        result = read_scores(folder)
        interval = "{:.1f} to {:.1f}".format(*result["test"]["interval"])
        figures = f"{result['dev']['wer']:7.2f}  {result['test']['wer']:8.2f}  {interval:>12}"
        lines.append(f"{figures}  {result.get('lm_weight', '-'):>9}  {result.get('penalty', '-'):>7}  {name}")
    if more_tables:
        lines.append("\n" + "\n\n".join(more_tables) + "\n")
    lines += [f"note: {note}" for note in result.get("notes", [])]
    return "\n".join([*lines, result["test"]["cer_line"], result["test"]["line"]])
