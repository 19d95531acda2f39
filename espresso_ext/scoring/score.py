"""Scoring: the LM weight and insertion penalty are chosen on dev, then applied once to test."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from espresso_ext.data.datadir import DataDir, same_utterances
from espresso_ext.data.held_out.recordings import refuse_shared_audio
from espresso_ext.data.held_out.speakers import speaker_note, voices_of
from espresso_ext.data.tables import write_table
from espresso_ext.kaldi.lattices import Lattices, Weights
from espresso_ext.kaldi.programs import check_path
from espresso_ext.lm.letters import follows_piece
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.scoring.details import write_details
from espresso_ext.scoring.rules import Rules
from espresso_ext.scoring.unknown import write_unknown
from espresso_ext.scoring.wer import Errors, Transcripts

_HIGH_OOV_RATE = 0.05


@dataclass(frozen=True)
class Decoded:
    """A data dir with its lattices."""

    data: DataDir
    references: Transcripts
    lattices: Lattices
    rules: Rules
    speakers: dict[str, str]

    @classmethod
    def open(cls, data_dir: Path, decode_dir: Path, rules: Rules) -> "Decoded":
        data = DataDir(data_dir)
        references, lattices = read_references(data, rules), Lattices(decode_dir)
        same_utterances(lattices.utterances, decode_dir, references, data_dir)
        return cls(data, references, lattices, rules, data.speakers_if_any())

    def id(self) -> str:
        """A fingerprint of everything that the scores, the speakers' table and the CTM depend on."""
        places = {key: [self.data.recording_of[key], audio.start] for key, audio in self.data.audio.items()}
        facts = [self.references, self.lattices.id, self.lattices.system, self.speakers, places]
        return digest(facts, self.data.files("text", "utt2spk"))

    def hypotheses(self, out: Output, name: str, grid: Sequence[Weights], jobs: Jobs) -> list[Transcripts]:
        return [_scored(each, self.rules) for each in self.lattices.best_paths(out, name, grid, jobs)]


def read_references(data: DataDir, rules: Rules) -> Transcripts:
    references = _scored(data.text(), rules)
    if not any(references.values()):
        raise EspressoError(f"{data.path / 'text'} has no words.", "Scoring needs transcripts.")
    return references


def _scored(transcripts: Transcripts, rules: Rules) -> Transcripts:
    return {key: rules(words) for key, words in transcripts.items()}


def score(
    dev: Decoded,
    test: Decoded,
    train: DataDir | None,
    out_dir: Path,
    lm_weights: Sequence[int],
    penalties: Sequence[float],
    jobs: Jobs,
) -> Result:
    """The result's `notes` are sentences that belong beside the WER."""
    if dev.lattices.system != test.lattices.system:
        raise EspressoError(
            f"{dev.lattices.path} and {test.lattices.path} come from different models or graphs.",
            "Decode both sets with the same ones.",
        )
    for each in (dev, test):
        check_path(each.lattices.path)
    refuse_shared_audio([train] if train else [], [dev.data], [test.data])
    if dev.lattices.id == test.lattices.id:
        raise EspressoError(
            f"{dev.lattices.path} and {test.lattices.path} are the same, so the weights would be tuned on test.",
            "Give each set recordings of its own. split_data_dir.py holds out dev and test.",
        )
    speaker_notes = _speaker_notes(train, dev, test)
    transcribed = train if train and (train.path / "text").exists() else None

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
        vocabularies = {"graph": set(dev.rules(list(dev.lattices.vocabulary())))}
        if transcribed:
            vocabularies["train"] = set(
                dev.rules(list({word for words in transcribed.text().values() for word in words}))
            )
        unknown_words, vocabulary_notes = _vocabulary_remarks(dev, test, vocabularies["graph"])
        warnings += unknown_words
        [on_test] = test.hypotheses(out, "test", [grid[best]], jobs)
        sets = {
            "dev": write_set(out.work / "dev", dev.references, candidates[best]),
            "test": write_set(out.work, test.references, on_test),
        }
        _write_extras(out, "dev", out.work / "dev", dev, candidates[best], grid[best], jobs)
        _write_extras(out, "test", out.work, test, on_test, grid[best], jobs)
        write_unknown(out.work / "dev/wer_details", dev.references, vocabularies)
        write_unknown(out.work / "wer_details", test.references, vocabularies)
        warnings += lost_warnings(sets)
        summary = f"dev {sets['dev']['wer']:.2f}% at LM weight {lm_weight} and penalty {penalty}"
        return {
            "summary": summary,
            "warnings": warnings,
            "notes": speaker_notes + vocabulary_notes + dev.rules.notes(),
            "lm_weight": lm_weight,
            "penalty": penalty,
            "system": dev.lattices.system,
        } | sets

    settings = {"lm_weights": list(lm_weights), "penalties": list(penalties), "rules": dev.rules.name}
    speakers = digest(speaker_notes, train.files("utt2spk") if train else [])
    inputs = {"dev": dev.id(), "test": test.id(), "speakers": speakers} | dev.rules.inputs()
    inputs["train"] = transcribed.text_id() if transcribed else digest(None)
    return Output(out_dir, "score", settings, inputs).make(build)


def _speaker_notes(train: DataDir | None, dev: Decoded, test: Decoded) -> list[str]:
    if train is None:
        return ["Speakers may be shared with the training data: give its data dir as --train to find out."]
    note = speaker_note(voices_of(train), {"dev": voices_of(dev.data), "test": voices_of(test.data)})
    return [note] if note else []


def _vocabulary_remarks(dev: Decoded, test: Decoded, vocabulary: set[str]) -> tuple[list[str], list[str]]:
    """Warnings that name the words that the graph lacks, and a note for the table if they are many."""
    if any(map(follows_piece, dev.lattices.words.values())):  # A CTC graph can spell any word.
        return [], []
    warnings, rates = [], {}
    for name, each in (("dev", dev), ("test", test)):
        words = [word for words in each.references.values() for word in words]
        if unknown := [word for word in words if word not in vocabulary]:
            examples = some(dict.fromkeys(unknown))
            warnings.append(f"{len(unknown)} words in {name} are not in the graph, as spelt: {examples}.")
        rates[name] = len(unknown) / len(words)
    note = (
        f"The graph's vocabulary lacks {rates['dev']:.1%} of dev's words and {rates['test']:.1%} of test's (OOV): give "
        "--language, such as --language ru, to add that language's commonest words, or --mix with more text."
    )
    return warnings, [note] if rates["dev"] >= _HIGH_OOV_RATE else []


def choose(errors: np.ndarray) -> tuple[int, int, list[bool]]:
    """The row and column with the fewest errors, and for each axis whether the best may lie beyond the grid.

    A small dev set gives many ties. The point whose neighbours have the fewest errors wins, as the most robust.
    """
    rows, columns = np.indices(errors.shape)

    def surroundings(point: np.ndarray) -> float:
        nearness = np.exp(-np.hypot(rows - point[0], columns - point[1]))
        return float(np.average(errors, weights=nearness))

    ties = np.argwhere(errors == errors.min())
    row, column = min(ties, key=surroundings)
    edges = [size > 1 and bool(np.isin(ties[:, axis], [0, size - 1]).all()) for axis, size in enumerate(errors.shape)]
    return int(row), int(column), edges


def lost_warnings(sets: dict[str, dict[str, Any]]) -> Iterator[str]:
    """`sets` has the result of `write_set` for each set."""
    for name, each in sets.items():
        if lost := each["no_hypothesis"]:
            yield f"{len(lost)} in {name} without a hypothesis, counted as deletions: {some(lost)}."


def write_set(folder: Path, references: Transcripts, hypotheses: Transcripts) -> dict[str, Any]:
    """Write one set's hypotheses and error rates, and return its figures."""
    errors = Errors.count(references, hypotheses)
    write_table(folder / "hyp.txt", {key: " ".join(hypotheses.get(key, [])) for key in references})
    write_lines(folder / "best_wer", [errors])
    characters = Errors.count_characters(references, hypotheses)
    write_lines(folder / "best_cer", [cer_line := str(characters).replace("%WER", "%CER")])
    lost = [key for key in references if key not in hypotheses]
    figures = {"wer": errors.wer, "interval": errors.interval(), "cer": characters.wer, "cer_line": cer_line}
    return {"line": str(errors), "no_hypothesis": lost, "references": digest(references)} | figures


def _write_extras(
    out: Output, name: str, folder: Path, decoded: Decoded, hypotheses: Transcripts, weights: Weights, jobs: Jobs
) -> None:
    """The error details, and a CTM timed from the start of each recording."""
    data, timed = decoded.data, decoded.lattices.timed_words(out, f"{name}_ctm", weights, jobs)
    write_details(folder / "wer_details", decoded.references, hypotheses, decoded.speakers)
    rows = [
        (data.recording_of[key], word.shifted(data.audio[key].start)) for key, words in timed.items() for word in words
    ]
    write_lines(
        folder / "hyp.ctm", (word.line(name) for name, word in sorted(rows, key=lambda row: (row[0], row[1].start)))
    )
