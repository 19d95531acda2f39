"""The details of the errors: by utterance, by speaker and by word."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import kaldialign
import numpy as np

from espresso_ext.runtime.files import read_lines, write_lines
from espresso_ext.scoring.wer import Errors, Transcripts

_GAP = "***"


def write_details(folder: Path, references: Transcripts, hypotheses: Transcripts, speakers: Mapping[str, str]) -> None:
    """`per_utt` and `ops` have the layouts of Kaldi's wer_details."""
    pairs = {key: kaldialign.align(words, hypotheses.get(key, []), " ") for key, words in references.items()}
    write_lines(folder / "per_utt", (line for key, each in pairs.items() for line in _aligned(key, each)))
    counts = Counter(pair for each in pairs.values() for pair in each)
    rows = sorted((_operation(a, b), -count, _shown(a), _shown(b)) for (a, b), count in counts.items())
    write_lines(
        folder / "ops", (f"{kind} {reference} {hypothesis} {-count}" for kind, count, reference, hypothesis in rows)
    )
    write_lines(folder / "per_spk", _speaker_lines(references, hypotheses, speakers))


def _speaker_lines(references: Transcripts, hypotheses: Transcripts, speakers: Mapping[str, str]) -> list[str]:
    """A table of each speaker's errors. An utterance with no speaker stands for itself."""
    groups: dict[str, dict[str, list[str]]] = {}
    for key, words in references.items():
        groups.setdefault(speakers.get(key, key), {})[key] = words
    lines = ["speaker\tutterances\twords\tinsertions\tdeletions\tsubstitutions\twer"]
    for speaker, utterances in sorted(groups.items()):
        errors = Errors.count(utterances, hypotheses)
        totals = errors.counts.sum(0)
        lines.append(
            "\t".join(map(str, [speaker, len(utterances), *totals, f"{errors.wer:.2f}" if totals[0] else "-"]))
        )
    return lines


def _operation(reference: str, hypothesis: str) -> str:
    if reference == hypothesis:
        return "correct"
    return "insertion" if reference == " " else "deletion" if hypothesis == " " else "substitution"


def _shown(word: str) -> str:
    return _GAP if word == " " else word


def _aligned(utterance: str, pairs: list[tuple[str, str]]) -> Iterator[str]:
    columns = [(*map(_shown, pair), _operation(*pair)[0].upper()) for pair in pairs]
    for row, name in enumerate(("ref", "hyp", "op ")):
        yield " ".join([utterance, name, *(column[row].center(max(map(len, column))) for column in columns)]).rstrip(
            " "
        )
    counts = Counter(column[2] for column in columns)
    yield f"{utterance} #csid {' '.join(str(counts[kind]) for kind in 'CSID')}"


def read_alignments(folder: Path) -> dict[str, list[tuple[str, str, str]]]:
    """Read `per_utt`. An utterance is a list of (reference word, hypothesis word, operation: C, S, I or D)."""
    rows: dict[str, list[list[str]]] = {}
    for _, line in read_lines(folder / "per_utt"):
        utterance, name, *words = filter(None, line.split(" "))
        if name != "#csid":
            rows.setdefault(utterance, []).append(words)
    return {utterance: list(zip(*lines, strict=True)) for utterance, lines in rows.items()}


def errors_of(alignments: Mapping[str, list[tuple[str, str, str]]]) -> Errors:
    counts = (Counter(operation for _, _, operation in each) for each in alignments.values())
    return Errors(np.array([[each.total() - each["I"], each["I"], each["D"], each["S"]] for each in counts]))
