"""A sweep: measure every setting, train the most promising, and choose on dev. Each is one run of the recipe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from espresso_ext.report.page import write_report
from espresso_ext.report.systems import System, choose
from espresso_ext.runtime import launcher
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.jobs import failure
from espresso_ext.runtime.logs import logging_to
from espresso_ext.runtime.values import Layers
from espresso_ext.token_metrics.measure import NAMES, read_measures


@dataclass(frozen=True)
class Candidate:
    """One setting of a sweep: the folders of its measures and scores, and the run.sh line that fills them."""

    measures: Path
    scores: Path
    command: str

    @cached_property
    def figures(self) -> dict[str, Any]:
        return read_measures(self.measures)

    @property
    def name(self) -> str:
        layer = self.measures.parent.parent.name.rpartition("-layer")[2].partition("-")[0]
        return (f"layer{layer}-" if layer.replace("+", "").isdecimal() else "") + self.measures.parent.name

    @property
    def rank_figure(self) -> float:
        """The figure that ranks it, lower being better. Without alignments, that is the reconstruction error."""
        return self.figures.get("probe_cross_entropy", self.figures.get("reconstruction_error", math.inf))


def sweep(
    settings: list[Candidate],
    continuous: dict[Layers, str],
    finalists: int,
    max_bit_rate: float | None,
    nj: int,
    work_dir: Path,
    out_dir: Path,
) -> None:
    """Run the sweep and print its table. `continuous` maps each layer to its command for continuous features."""
    out_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(out_dir / ".lock"), logging_to(out_dir / "log", resumes=False):
        print(f"Measuring {len(settings)} settings. Their logs are in {out_dir / 'log'}.", flush=True)
        measuring = {
            f"measure.{each.name}": f"{each.command} --stage 4 --stop-stage 5 --measure-only" for each in settings
        }
        _run(measuring, nj, out_dir)
        ranked = sorted(settings, key=lambda each: each.rank_figure)
        allowed = [each for each in ranked if round(each.figures["bit_rate"]) <= (max_bit_rate or math.inf)]
        if not allowed:
            lowest = min(each.figures["bit_rate"] for each in ranked)
            raise EspressoError(
                f"no setting is within {max_bit_rate} bit/s: the lowest has {lowest:.0f}.",
                "Raise --max-bit-rate, or add a smaller --codebook-size.",
            )
        systems: dict[Candidate, System] = {}
        if chosen := most_promising(allowed, finalists):
            training = {f"train.{each.name}": f"{each.command} --stage 5" for each in chosen}
            baseline = continuous.get(allowed[0].figures["spec"]["layer"]) or next(iter(continuous.values()))
            training["train.continuous"] = f"{baseline} --stage 3"
            print(
                f"Training and decoding {', '.join(each.name for each in chosen)}, and continuous features.", flush=True
            )
            _run({name: f"{command} --report false" for name, command in training.items()}, nj, out_dir)
            systems = {each: System(each.scores) for each in chosen}
        verdict, best = _verdict(allowed, systems, max_bit_rate)
        outcome = {"max_bit_rate": max_bit_rate, "verdict": verdict, "command": best.command}
        page, scored = write_report(work_dir, systems.get(best), [each.measures for each in ranked], outcome, out_dir)
    print(_table(ranked, systems, scored if systems else []))
    print(f"The report is {page}.\n{verdict}\n{best.command}")


def _run(commands: dict[str, str], nj: int, out_dir: Path) -> None:
    """Run several recipes at once, each with its share of the jobs. Their steps send the real work through $cmd."""
    at_once = min(nj, len(commands))
    jobs = [(out_dir / f"log/{name}.log", f"{command} --nj {nj // at_once}") for name, command in commands.items()]
    try:
        launcher.launch(launcher.Request(jobs, {"--max-jobs-run": str(at_once)}))
    except EspressoError as error:
        raise failure([log for log, _ in jobs], str(error)) from None
    said = (line for log, _ in jobs for line in launcher.tail(log, 1000) if line.startswith("warning: "))
    if warnings := list(said):
        warn(f"the logs have {len(warnings)} warnings. The first: {warnings[0].removeprefix('warning: ')}")


def most_promising(ranked: Sequence[Candidate], count: int) -> list[Candidate]:
    """The finalists: the best of each of the three best layers, then those that no cheaper one beats, then the rest.

    The phone probe is more reliable within a layer than across layers. A high layer carries information about words,
    which lowers the WER but does not help the probe.
    """
    layers: dict[Layers, Candidate] = {}
    for each in ranked:
        layers.setdefault(each.figures["spec"]["layer"], each)
    lowest, front = math.inf, []
    for each in ranked:
        if each.figures["bit_rate"] < lowest:
            lowest = each.figures["bit_rate"]
            front.append(each)
    return list(dict.fromkeys([*list(layers.values())[:3], *front, *ranked]))[:count]


def _verdict(
    allowed: list[Candidate], systems: dict[Candidate, System], max_bit_rate: float | None
) -> tuple[str, Candidate]:
    within = f" within {max_bit_rate} bit/s" if max_bit_rate else ""
    if not systems:
        measure, caution = "probe_cross_entropy", ""
        if measure not in allowed[0].figures:
            measure = "reconstruction_error"
            caution = " It compares the quantizers of a layer, and says nothing of which layer is best."
        verdict = f"No model was trained. By the {NAMES[measure]}, the best{within} is {allowed[0].name}.{caution}"
        return verdict, allowed[0]
    winner, tied = choose(list(systems.values()))
    [best] = (each for each, system in systems.items() if system is winner)
    if len(tied) == 1:
        return f"The best on dev{within} is {best.name}.", best
    names = ", ".join(each.name for each, system in systems.items() if system in tied)
    return (
        f"The dev WERs of {names} are within noise of each other. "
        f"By dev cross-entropy, the best{within} is {best.name}.",
        best,
    )


def _table(ranked: list[Candidate], systems: dict[Candidate, System], scored: list[dict[str, Any]]) -> str:
    """A row for each setting, then for the best of each kind of baseline among the report's rows, `scored`."""

    def cell(value: float | None, width: int, digits: int) -> str:
        return "-".rjust(width) if value is None else f"{value:{width}.{digits}f}"

    rows: list[tuple[list[Any], str]] = []
    for each in ranked:
        cheap = [each.figures.get(name) for name in ("bit_rate", "reconstruction_error", "pnmi", "probe_cross_entropy")]
        system = systems.get(each)
        found = [system.dev_loss, *(system.result[name]["wer"] for name in ("dev", "test"))] if system else [None] * 3
        rows.append(([*cheap, *found], each.name))
    for kind in ("continuous", "gmm", "transcripts"):
        for row in [row for row in scored if row["kind"] == kind][:1]:
            name = f"layer{row['layer']}-{kind}" if row["layer"] else row["name"]
            rows.append(([*[None] * 4, row["dev_loss"], row["dev"]["wer"], row["test"]["wer"]], name))
    lines = (
        "  ".join([*map(cell, values, (5, 5, 5, 8, 6, 7, 8), (0, 3, 3, 3, 3, 2, 2)), name]) for values, name in rows
    )
    return "\n".join(["bit/s  error   PNMI  probe CE  dev CE  dev WER  test WER  setting", *lines])
