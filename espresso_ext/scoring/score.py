"""Scoring: the LM weight and insertion penalty are chosen on dev, then applied once to test."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.data.corpora import gigaspeech
from espresso_ext.data.datadir import DataDir, same_utterances
from espresso_ext.data.tables import write_table
from espresso_ext.kaldi.lattices import Lattices, Weights
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result, finished, read_record
from espresso_ext.scoring.details import write_details
from espresso_ext.scoring.wer import Errors, Transcripts

RULES: dict[str, Callable[[list[str]], list[str]]] = {"none": list, "gigaspeech": gigaspeech.scored_words}
"""What counts of a reference or a hypothesis."""


@dataclass(frozen=True)
class Decoded:
    data: DataDir
    references: Transcripts
    lattices: Lattices
    rules: str

    @classmethod
    def open(cls, data_dir: Path, decode_dir: Path, rules: str = "none") -> "Decoded":
        data = DataDir(data_dir)
        references, lattices = _scored(data.text(), rules), Lattices(decode_dir)
        same_utterances(lattices.utterances, decode_dir, references, data_dir)
        if not any(references.values()):
            raise EspressoError(f"{data_dir / 'text'} has no words.", "Scoring needs transcripts.")
        return cls(data, references, lattices, rules)

    def hypotheses(self, out: Output, name: str, grid: Sequence[Weights], jobs: Jobs) -> list[Transcripts]:
        return [_scored(each, self.rules) for each in self.lattices.best_paths(out, name, grid, jobs)]


def _scored(transcripts: Transcripts, rules: str) -> Transcripts:
    return {key: RULES[rules](words) for key, words in transcripts.items()}


def score(
    dev: Decoded, test: Decoded, out_dir: Path, lm_weights: Sequence[int], penalties: Sequence[float], jobs: Jobs
) -> Result:
    if dev.lattices.system != test.lattices.system:
        raise EspressoError(
            f"{dev.lattices.path} and {test.lattices.path} come from different models or graphs.",
            "Decode both sets with the same ones.",
        )

    def build(out: Output) -> Result:
        grid = list(product(lm_weights, penalties))
        candidates = dev.hypotheses(out, "dev", grid, jobs)
        errors = [Errors.count(dev.references, hypotheses) for hypotheses in candidates]
        write_lines(out.work / "dev/wer_grid", (f"{each} {w} {p}" for each, (w, p) in zip(errors, grid, strict=True)))
        row, column, edges = choose(np.reshape([each.total for each in errors], (len(lm_weights), len(penalties))))
        best = row * len(penalties) + column
        lm_weight, penalty = grid[best]

        axes = [("LM weight", lm_weight, "--min-lmwt or --max-lmwt"), ("penalty", penalty, "--word-ins-penalty")]
        warnings = [
            f"the best {name} on dev, {value}, is at the edge of the range. Widen it with {flag}."
            for (name, value, flag), at_edge in zip(axes, edges, strict=True)
            if at_edge
        ]
        warnings += _doubts(dev, test)
        [on_test] = test.hypotheses(out, "test", [grid[best]], jobs)
        sets = {
            "dev": _write_set(out.work / "dev", dev.references, candidates[best]),
            "test": _write_set(out.work, test.references, on_test),
        }
        _write_extras(out, "dev", out.work / "dev", dev, candidates[best], grid[best], jobs)
        _write_extras(out, "test", out.work, test, on_test, grid[best], jobs)
        for name, each in sets.items():
            if lost := each["no_hypothesis"]:
                warnings.append(f"{len(lost)} in {name} without a hypothesis, counted as deletions: {some(lost)}.")
        summary = f"dev {sets['dev']['wer']:.2f}% at LM weight {lm_weight} and penalty {penalty}"
        return {
            "summary": summary,
            "warnings": warnings,
            "lm_weight": lm_weight,
            "penalty": penalty,
            "system": dev.lattices.system,
        } | sets

    settings = {"lm_weights": list(lm_weights), "penalties": list(penalties), "details": True, "cer": True}
    settings |= {} if dev.rules == "none" else {"rules": dev.rules}
    inputs = {
        name: digest([each.references, each.lattices.id, each.lattices.system])
        for name, each in (("dev", dev), ("test", test))
    }
    return Output(out_dir, "score", settings, inputs).make(build)


def _doubts(dev: Decoded, test: Decoded) -> Iterator[str]:
    """What would make the test WER mislead."""
    if shared := [key for key, words in test.references.items() if dev.references.get(key) == words]:
        yield f"{len(shared)} test utterances are in dev too, so the weights were tuned on them: {some(shared)}."
    vocabulary = set(RULES[test.rules](list(test.lattices.words.values())))
    for name, each in (("dev", dev), ("test", test)):
        if unknown := [word for words in each.references.values() for word in words if word not in vocabulary]:
            yield f"{len(unknown)} words in {name} are not in the lexicon, as spelt: {some(dict.fromkeys(unknown))}."


def choose(errors: np.ndarray) -> tuple[int, int, list[bool]]:
    """The row and column with the fewest errors, and for each axis whether the best may lie beyond the grid.

    A small dev set gives many ties. They go to the point whose surroundings are best, which is the safest.
    """
    rows, columns = np.indices(errors.shape)

    def surroundings(point: np.ndarray) -> float:
        nearness = np.exp(-np.hypot(rows - point[0], columns - point[1]))
        return float(np.average(errors, weights=nearness))

    ties = np.argwhere(errors == errors.min())
    row, column = min(ties, key=surroundings)
    edges = [size > 1 and bool(np.isin(ties[:, axis], [0, size - 1]).all()) for axis, size in enumerate(errors.shape)]
    return int(row), int(column), edges


def _write_set(folder: Path, references: Transcripts, hypotheses: Transcripts) -> dict[str, Any]:
    errors = Errors.count(references, hypotheses)
    write_table(folder / "hyp.txt", {key: " ".join(hypotheses.get(key, [])) for key in references})
    write_lines(folder / "best_wer", [errors])
    characters = Errors.count_characters(references, hypotheses)
    write_lines(folder / "best_cer", [cer_line := str(characters).replace("%WER", "%CER")])
    lost = [key for key in references if key not in hypotheses]
    figures = {"wer": errors.wer, "interval": errors.interval(), "cer": characters.wer, "cer_line": cer_line}
    return {"line": str(errors), "no_hypothesis": lost} | figures


def _write_extras(
    out: Output, name: str, folder: Path, decoded: Decoded, hypotheses: Transcripts, weights: Weights, jobs: Jobs
) -> None:
    """The error details, and a CTM timed from the start of each recording."""
    data, timed = decoded.data, decoded.lattices.timed_words(out, f"{name}_ctm", weights, jobs)
    speakers = data.speakers() if (data.path / "utt2spk").exists() else {}
    write_details(folder / "wer_details", decoded.references, hypotheses, speakers)
    rows = [
        (data.recording_of[key], word.shifted(data.audio[key].start)) for key, words in timed.items() for word in words
    ]
    write_lines(
        folder / "hyp.ctm", (word.line(name) for name, word in sorted(rows, key=lambda row: (row[0], row[1].start)))
    )


def results_table(score_dirs: Sequence[Path]) -> str:
    """A row for each system and, last, the last one's test lines in Kaldi's form."""
    systems = [folder.absolute().parent for folder in score_dirs]
    shared = Path(os.path.commonpath([system.parent for system in systems]))
    lines = ["dev WER  test WER  95% interval  LM weight  penalty  system"]
    for folder, system in zip(score_dirs, systems, strict=True):
        finished(folder, "best_wer", "the baseline's scores", 2)
        result = read_record(folder)["result"]
        interval = "{:.1f} to {:.1f}".format(*result["test"]["interval"])
        figures = f"{result['dev']['wer']:7.2f}  {result['test']['wer']:8.2f}  {interval:>12}"
        lines.append(f"{figures}  {result['lm_weight']:9}  {result['penalty']:7}  {system.relative_to(shared)}")
    return "\n".join([*lines, result["test"]["cer_line"], result["test"]["line"]])
