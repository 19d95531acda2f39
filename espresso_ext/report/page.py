"""report.html and report.json: the results of all the experiments in a recipe's work dir."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.acoustic.objectives import Ctc
from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.phones import Phones
from espresso_ext.report.examples import examples
from espresso_ext.report.rendering import render
from espresso_ext.report.systems import LATEST, System, best_current
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.files import write_json, write_lines
from espresso_ext.runtime.output import RECORD, read_record
from espresso_ext.runtime.ownership import publishing
from espresso_ext.runtime.provenance import RUN_AGAIN, why_stale
from espresso_ext.scoring.comparison import SETS
from espresso_ext.scoring.groups import Grouping
from espresso_ext.token_metrics.measure import NAMES, in_unit, read_measures

VERSION = 1
_WORST = 10
_SCORING_STEPS = ("score", "score_transcripts")


def write_report(
    work_dir: Path,
    focus: System | None,
    measured: list[Path] | None,
    sweep: dict[str, Any] | None,
    out_dir: Path,
    group_by: Sequence[str] = (),
) -> tuple[Path, list[dict[str, Any]]]:
    """Write the report, and return the page's path and its row for each system.

    The page shows `focus` in detail, and compares it with every system in the work dir that was scored on the same
    references and is up to date. `measured` lists the folders of the token measures to show, or is None for all of
    them. The WER is also split by each map in `group_by`.
    """
    exp, steps = work_dir / "exp", dict(_steps(work_dir))
    systems = [
        System(folder)
        for folder, record in steps.items()
        if record["step"] in _SCORING_STEPS and folder.name == "score"
    ]
    if focus:  # It may have been named through a link, such as exp/latest/score.
        given = focus.scores
        if not (focus := next((each for each in systems if each.scores.samefile(given)), None)):
            raise EspressoError(f"{given} is no score folder of {exp}.", "Give the recipe's --work-dir.")
    if measured is None:
        measured = [
            folder for folder, record in steps.items() if record["step"] == "measure_tokens" and exp in folder.parents
        ]
    if not (systems or measured):
        raise EspressoError(
            f"{exp} has no scores or measures.", "Stage 8 makes them: run it first, or correct the path."
        )
    stale = {each.scores: each.why_stale for each in systems} | {folder: why_stale(folder) for folder in measured}
    stale = {folder: why for folder, why in stale.items() if why}
    if focus and focus.why_stale:
        raise EspressoError(f"{focus.scores} is out of date: {focus.why_stale}.", RUN_AGAIN)
    if len(stale) == len(systems) + len(measured):
        raise EspressoError(f"all the results in {exp} are out of date: {next(iter(stale.values()))}.", RUN_AGAIN)
    for folder, why in stale.items():
        warn(f"{folder} is out of date, so the report leaves it out: {why}.")
    measured = [folder for folder in measured if folder not in stale]
    comparable = [each for each in systems if each.dev_alignments and not each.why_stale]
    focus = focus or (best_current(comparable) if comparable else None)
    rows = _rows([each for each in comparable if focus and each.references == focus.references], focus, exp)
    plotted = measured[0] if measured else None  # The measures whose codebook use is shown.
    if focus and focus.spec:
        plotted = focus.model.with_name(f"measures{_gmm_suffix(focus, work_dir)}")
    figures: dict[str, Any] = {
        "version": VERSION,
        "sweep": sweep,
        "systems": rows,
        "other_systems": len(systems) - len(rows),
        "out_of_date": [os.path.relpath(folder, exp) for folder in stale],
        "groups": [_groups(name, rows, work_dir) for name in group_by if rows],
        "measures": [_measures(folder, exp) for folder in measured],
        "worst_errors": _worst(focus) if focus else [],
        "stages": _stages(steps.values()),
        "codebooks": None,
    }
    counts: dict[str, np.ndarray] = {}
    if plotted and (plotted / RECORD).exists() and not why_stale(plotted):
        counts, shown = dict(np.load(plotted / "counts.npz")), _measures(plotted, exp)
        figures["codebooks"] = {name: shown[name] for name in ("name", "phones", "unit")}
        figures["codebooks"]["codes"] = counts["codes"].tolist()
    page = _render(figures, counts, _examples(work_dir, focus), work_dir)
    with publishing(out_dir, editable=False) as staged:
        write_json(staged / "report.json", figures)
        write_lines(staged / "report.html", [page])
    return out_dir / "report.html", rows


def _steps(work_dir: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each finished step's folder and record."""
    for top in ("data", "exp"):
        for folder, inner, files in os.walk(work_dir / top, followlinks=True):
            # A packed recognizer has a copy of its quantizer's record, and exp/latest has links to other steps.
            has_no_steps = "recognizer.json" in files or Path(folder) == work_dir / "exp" / LATEST
            inner[:] = [] if has_no_steps else sorted(set(inner) - {"log", "partial", ".backup"})
            if RECORD in files:
                yield Path(folder), read_record(Path(folder))


def _rows(systems: list[System], focus: System | None, exp: Path) -> list[dict[str, Any]]:
    """The table's rows, with the best system on dev first."""
    systems = sorted(systems, key=lambda each: (each.result["dev"]["wer"], each.dev_loss or 0))
    return [
        {"number": number, "is_focus": each is focus}
        | each.figures(exp)
        | {"dev_excess": each.excess_over(systems[0]) if number > 1 else None}
        for number, each in enumerate(systems, 1)
    ]


def _groups(name: str, systems: list[dict[str, Any]], work_dir: Path) -> dict[str, Any]:
    grouping = Grouping.open(name, {each: DataDir(work_dir / "data" / each) for each in SETS})
    score_dirs = {row["name"]: work_dir / "exp" / row["name"] / "score" for row in systems}
    return {"name": grouping.name, "rows": grouping.rows(score_dirs)}


def _measures(folder: Path, exp: Path) -> dict[str, Any]:
    stored, name = read_measures(folder), os.path.relpath(folder.parent, exp)
    return {"name": name, "layer": stored["spec"]["layer"], "quantizer": folder.parent.name, "unit": "phone"} | stored


def _worst(system: System) -> list[dict[str, Any]]:
    """The utterances with the most errors. They come from dev, so that reading them tunes nothing on test."""
    errors = {key: sum(kind != "C" for _, _, kind in row) for key, row in system.dev_alignments.items()}
    keys = sorted(filter(errors.get, errors), key=lambda key: -errors[key])[:_WORST]
    return [{"utterance": key, "errors": errors[key], "words": system.dev_alignments[key]} for key in keys]


def _stages(records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The time and disk of each kind of step, with the slowest first."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        size = 0 if record["step"] == "pack_recognizer" else sum(record["files"].values())  # Its files are links.
        totals[record["step"]].update(steps=1, seconds=record["seconds"], bytes=size)
    return [{"stage": step, **totals[step]} for step in sorted(totals, key=lambda step: -totals[step]["seconds"])]


def _gmm_suffix(system: System, work_dir: Path) -> str:
    """What follows `gmm` in the name of the system's GMM folder. Its model and measures folders end in it too."""
    suffixes = (folder.name.removeprefix("gmm") for folder in work_dir.glob("exp/gmm-*"))
    return max(filter(system.model.name.endswith, suffixes), key=len, default="")


def _examples(work_dir: Path, focus: System | None) -> list[tuple[str, str, str]]:
    if not focus:
        return []
    tokens = focus.model.parent / "tokens/dev" if focus.spec and focus.spec.codes else None
    try:
        alignments = work_dir / f"exp/gmm{_gmm_suffix(focus, work_dir)}/ali/dev"
        phones = None if focus.objective == Ctc.name else Phones(alignments)
        return list(examples(DataDir(work_dir / "data/dev"), phones, tokens))
    except EspressoError as error:
        warn(f"the report shows no utterances: {str(error).splitlines()[0]}")
        return []


def _render(figures: dict[str, Any], counts: dict[str, np.ndarray], shown: object, work_dir: Path) -> str:
    encoders = {row["name"].partition("layer")[0] for row in figures["systems"] if row["layer"]}
    units = {row["unit"] for row in figures["measures"] if row["phones"]}
    unit = " or ".join(sorted(units, reverse=True)) or "phone"
    extras = {
        "unit": unit,
        "encoder": encoders.pop() if len(encoders) == 1 else "",
        "counts": counts,
        "examples": shown,
        "names": in_unit(NAMES, unit),
        "title": work_dir.resolve().name,
    }
    return render("page.html", figures | extras)
