"""The scorecard of several token sets: a table, a page, and the same figures as JSON."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from espresso_ext.report.rendering import render
from espresso_ext.report.token_systems import word_error_rates
from espresso_ext.runtime.files import digest, write_json, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.token_metrics.corpus import Corpus
from espresso_ext.token_metrics.items import item_lines
from espresso_ext.token_metrics.measure import NAMES, in_unit
from espresso_ext.token_metrics.scorecard import Scorecard
from espresso_ext.token_metrics.token_sets import TokenizerSet, TokenSet

VERSION = 1
_REVISION = 3
"""Raise it when the same inputs give another table, so that the step is redone."""
Row = dict[str, Any]

_LABELS = NAMES | {
    "num_codebooks": "codebooks",
    "codebook_size": "codebook size",
    "tokens_per_second": "tokens/s",
    "codes_per_second": "codes/s",
    "vocab_size": "vocabulary of the final ids",
    "ids_per_second": "final ids/s",
    "probe_cer": "CTC probe's CER %",
    "pnmi_chance": "PNMI by chance",
    "boundary_precision": "boundary precision",
    "boundary_recall": "boundary recall",
    "boundary_f1": "boundary F1",
    "boundary_r_value": "boundary R-value",
    "abx_within": "ABX % within speakers, codes",
    "abx_across": "ABX % across speakers, codes",
    "vector_abx_within": "ABX % within speakers, vectors",
    "vector_abx_across": "ABX % across speakers, vectors",
    "dev_wer": "dev WER %",
    "test_wer": "test WER %",
}
_SECTIONS = [
    ("Size", 0, "num_codebooks codebook_size vocab_size bit_rate entropy_bit_rate deduplicated_bit_rate"),
    ("Length", 1, "tokens_per_second deduplicated_tokens_per_second codes_per_second ids_per_second"),
    ("Transcripts", 1, "probe_cer"),
    ("{unit}s", 3, "pnmi pnmi_chance phone_purity cluster_purity probe_cross_entropy probe_error"),
    ("{unit} boundaries", 3, "boundary_precision boundary_recall boundary_f1 boundary_r_value"),
    ("Speakers", 3, "speaker_nmi speaker_accuracy speaker_chance"),
    ("ABX error", 2, "abx_within abx_across vector_abx_within vector_abx_across"),
    ("Word error rate", 2, "dev_wer test_wer"),
]
"""Each section's title, its decimal places, and its measures."""


def compare_tokens(sets: Sequence[TokenSet | TokenizerSet], corpus: Corpus, out_dir: Path, jobs: Jobs) -> Result:
    """A tokenizer's tokens are a step of their own in `out_dir`, so they are not made again for another scorecard."""
    rates, warnings = word_error_rates(sets)

    def build(out: Output) -> Result:
        stored = [
            each if isinstance(each, TokenSet) else each.tokenize(out_dir / f"set{number}", jobs)
            for number, each in enumerate(sets, 1)
        ]
        return jobs.call(out, _write, [(stored, corpus, rates, warnings, out.work)])[0]

    inputs = {"tokens": digest([each.id for each in sets]), "corpus": corpus.id, "scores": digest([rates, warnings])}
    return Output(out_dir, "compare_tokens", {"revision": _REVISION}, inputs).make(build)


def _write(sets: Sequence[TokenSet], corpus: Corpus, rates: list[Row], warnings: list[str], folder: Path) -> Result:
    card = Scorecard(sets, corpus)
    rows = [measures | rate for measures, rate in zip(card.rows(), rates, strict=True)]
    abx, warnings = card.abx, card.warnings + warnings
    figures = {
        "version": VERSION,
        "unit": corpus.unit,
        "utterances": len(card.utterances),
        "seconds": round(card.seconds, 2),
        "abx": {"items": len(abx.items), "speakers": len(abx.speakers), "phones": abx.phones.tolist()}
        | {"speaker_pairs": len(abx.pairs), "interval_over": "speakers" if abx.folds_are_speakers else "utterances"},
        "warnings": warnings,
        "sets": rows,
    }
    labels = in_unit(_LABELS, corpus.unit)
    sections = {
        title.format(unit=corpus.unit.capitalize()): lines
        for title, places, names in _SECTIONS
        if (lines := _lines(rows, {name: labels[name] for name in names.split()}, places))
    }
    write_json(folder / "scorecard.json", figures)
    page = render(
        "scorecard.html", figures | {"sections": sections, "labels": labels, "is_aligned": bool(corpus.phones)}
    )
    write_lines(folder / "scorecard.html", [page])
    _write_table(folder / "scorecard.tsv", rows)
    head = f"scorecard.html and scorecard.tsv, on {len(card.utterances)} utterances"
    if corpus.phones:
        write_lines(folder / "abx.item", item_lines(abx.items))
        head += f" and {len(abx.items)} ABX items"
    return {"summary": "\n".join([head, *_plain_table(rows, sections)]), "warnings": warnings}


def _lines(rows: list[Row], labels: dict[str, str], places: int) -> list[list[str]]:
    """The lines of a section, each a label and a cell for every set. A line that no set has is left out."""
    lines = []
    for name, label in labels.items():
        lines.append([label, *(f"{row[name]:.{places}f}" if name in row else "" for row in rows)])
        spans = (row.get(f"{name}_interval") for row in rows)
        lines.append(["  95% interval", *("{:.1f} to {:.1f}".format(*span) if span else "" for span in spans)])
        lines.append(["  minus set 1", *(_excess(row.get(f"{name}_excess"), name) for row in rows)])
    return [line for line in lines if any(line[1:])]


def _excess(span: Sequence[float] | None, name: str) -> str:
    """ABX on codes is never marked as noise, since it can tie for sets that differ clearly on vectors and in WER."""
    if not span:
        return ""
    verdict = ": noise" if span[0] <= 0 <= span[1] and not name.startswith("abx_") else ""
    return f"{span[0]:+.1f} to {span[1]:+.1f}{verdict}"


def _plain_table(rows: list[Row], sections: dict[str, list[list[str]]]) -> list[str]:
    titles = [f"set {number}" for number in range(1, len(rows) + 1)]
    table = [["", *titles], *(line for lines in sections.values() for line in lines)]
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    legend = [f"  {title}: {row['name']}" for title, row in zip(titles, rows, strict=True)]
    return legend + [
        "  ".join(["", label.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for label, *cells in table
    ]


def _write_table(file: Path, rows: list[Row]) -> None:
    """A row for each set. An interval takes two columns, whose names end in _low and _high."""
    columns: dict[str, list[Any]] = {"name": [_as_text(row["name"]) for row in rows]}
    for name in (name for _, _, names in _SECTIONS for name in names.split()):
        columns[name] = [row.get(name) for row in rows]
        for span in (f"{name}_interval", f"{name}_excess"):
            for side, end in enumerate(("low", "high")):
                columns[f"{span}_{end}"] = [row.get(span) and row[span][side] for row in rows]
    columns = {name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)}
    with file.open("w", encoding="utf-8", newline="") as text:
        writer = csv.writer(text, delimiter="\t", lineterminator="\n")
        writer.writerow(columns)
        for cells in zip(*columns.values(), strict=True):
            writer.writerow(f"{cell:.6g}" if isinstance(cell, float) else cell for cell in cells)


def _as_text(path: str) -> str:
    """The same path, written so that a spreadsheet does not take it for a formula."""
    return f"./{path}" if path.startswith(tuple("=+-@")) else path
