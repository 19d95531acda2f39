"""Where the errors are: by utterance, by speaker and by word."""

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
    write_lines(folder / "ops", (f"{kind} {said} {heard} {-count}" for kind, count, said, heard in rows))

    groups: dict[str, dict[str, list[str]]] = {}
    for key, words in references.items():
        groups.setdefault(speakers.get(key, key), {})[key] = words
    lines = ["speaker\tutterances\twords\tinsertions\tdeletions\tsubstitutions\twer"]
    for speaker, said in sorted(groups.items()):
        errors = Errors.count(said, hypotheses)
        totals = errors.counts.sum(0)
        lines.append("\t".join(map(str, [speaker, len(said), *totals, f"{errors.wer:.2f}" if totals[0] else "-"])))
    write_lines(folder / "per_spk", lines)


def _operation(said: str, heard: str) -> str:
    return (
        "correct" if said == heard else "insertion" if said == " " else "deletion" if heard == " " else "substitution"
    )


def _shown(word: str) -> str:
    return word.strip() or _GAP


def _aligned(utterance: str, pairs: list[tuple[str, str]]) -> Iterator[str]:
    columns = [(*map(_shown, pair), _operation(*pair)[0].upper()) for pair in pairs]
    for row, name in enumerate(("ref", "hyp", "op ")):
        yield " ".join([utterance, name, *(column[row].center(max(map(len, column))) for column in columns)]).rstrip()
    counts = Counter(column[2] for column in columns)
    yield f"{utterance} #csid {' '.join(str(counts[kind]) for kind in 'CSID')}"


def read_alignments(folder: Path) -> dict[str, list[tuple[str, str, str]]]:
    """From `per_utt`: each utterance's reference word, hypothesis word and operation (C, S, I or D), in order."""
    rows: dict[str, list[list[str]]] = {}
    for _, line in read_lines(folder / "per_utt"):
        utterance, name, *words = line.split()
        rows.setdefault(utterance, []).extend([words] * (name != "#csid"))
    return {utterance: list(zip(*lines, strict=True)) for utterance, lines in rows.items()}


def errors_of(alignments: Mapping[str, list[tuple[str, str, str]]]) -> Errors:
    counts = (Counter(operation for _, _, operation in each) for each in alignments.values())
    return Errors(np.array([[each.total() - each["I"], each["I"], each["D"], each["S"]] for each in counts]))
