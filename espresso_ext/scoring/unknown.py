"""The errors on words that the graph or the training transcripts lack, apart from those on the other words."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from espresso_ext.runtime.files import read_lines, write_lines
from espresso_ext.scoring.comparison import SETS
from espresso_ext.scoring.details import read_alignments
from espresso_ext.scoring.wer import Transcripts

_KINDS = {"not_in_graph": "not in the graph", "not_in_train": "not in train"}


def write_unknown(folder: Path, references: Transcripts, vocabularies: Mapping[str, Collection[str]]) -> None:
    """List the references' words that each vocabulary lacks, with their counts. The keys are graph and train."""
    counts = Counter(word for words in references.values() for word in words).most_common()
    for name, known in vocabularies.items():
        write_lines(folder / f"not_in_{name}", (f"{word} {count}" for word, count in counts if word not in known))


def unknown_table(systems: Mapping[str, Path]) -> str:
    """The share of each kind of word that each system gets wrong. The last system's vocabularies decide the kinds.

    The table is empty if no word is unknown.
    """
    *_, last = systems.values()
    columns: dict[str, list[list[str]]] = {}
    for name, place in SETS.items():
        files = {title: last / place / "wer_details" / kind for kind, title in _KINDS.items()}
        kinds = {title: {line.split(" ")[0] for _, line in read_lines(f)} for title, f in files.items() if f.exists()}
        aligned = [_reference_words(folder / place / "wer_details") for folder in systems.values()]
        kinds["the rest"] = {word for word, _ in aligned[-1]}.difference(*kinds.values())
        for title, words in kinds.items():
            wrong = [[is_wrong for word, is_wrong in each if word in words] for each in aligned]
            shares = [f"{100 * sum(each) / len(each):.1f}" if each else "-" for each in wrong]
            columns.setdefault(title, []).append([name, str(len(wrong[-1])), *shares])
    if all(column[1] == "0" for title in columns.keys() - {"the rest"} for column in columns[title]):
        return ""
    rows = [
        [title, *(f"{dev:>6} {test:>6}" for dev, test in zip(*sets, strict=True))] for title, sets in columns.items()
    ]
    labels = ["", "", "(words)", *systems]
    lines = (
        "  ".join([*(cell.rjust(16) for cell in cells), label]).rstrip()
        for *cells, label in zip(*rows, labels, strict=True)
    )
    return "\n".join(["The percentage of each kind of word that is substituted or deleted:", *lines, ""])


def _reference_words(details: Path) -> list[tuple[str, bool]]:
    """Each word of the references, and whether it is wrong."""
    return [(word, kind != "C") for row in read_alignments(details).values() for word, _, kind in row if kind != "I"]
