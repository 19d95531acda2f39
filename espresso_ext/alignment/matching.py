"""Step 2 of alignment: matching a transcript with the decoded words. Either may have parts that the other lacks."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

_MATCH, _SUBSTITUTION, _GAP = 2, -1, -3
"""A gap costs the same at any length, so a lone word that agrees by chance does not split it."""
_BAND = 200
"""The words by which the matching may stray from that of the plain edit distance."""
_POINT, _NEVER = 1 << 32, -(1 << 62)
"""A cell holds its score times `_POINT`, plus the number of the last match on its path. A maximum then carries both."""


def match(text: Sequence[str], heard: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of positions with the same word, rising in both sequences."""
    if not (text and heard):
        return []
    said, found = np.split(np.unique([*text, *heard], return_inverse=True)[1], [len(text)])
    diagonal = np.full(len(found) + 1, _NEVER)  # The best path that pairs this row's word with each column's.
    best = np.zeros(len(found) + 1, np.int64)  # The best path that ends at or before each cell.
    diagonal[0], reach, count, matches = 0, 0, 1, [np.zeros((1, 3), np.int32)]
    for row, (word, first, stop) in enumerate(zip(said, *_band(said, found), strict=True)):
        best[reach : stop + 1], reach = best[reach], stop
        before = np.maximum(diagonal[first:stop], best[first:stop] + _GAP * _POINT)
        hits = np.flatnonzero(found[first:stop] == word)
        cells = before + _SUBSTITUTION * _POINT
        cells[hits] = (before[hits] // _POINT + _MATCH) * _POINT + count + np.arange(len(hits))
        matches.append(np.column_stack([np.full_like(hits, row), first + hits, before[hits] % _POINT]).astype(np.int32))
        count += len(hits)
        diagonal[first], diagonal[first + 1 : stop + 1] = _NEVER, cells
        window = slice(first, stop + 1)
        best[window] = np.maximum.accumulate(np.maximum(best[window], diagonal[window]))

    table, pairs = np.concatenate(matches), []
    last = max(diagonal[-1], best[-1] + _GAP * _POINT) % _POINT
    while last:
        row, column, last = table[last].tolist()
        pairs.append((row, column))
    return pairs[::-1]


def _band(said: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each word of the transcript, the first and one past the last of the heard words that it may match."""
    guide = np.zeros(len(said), int)
    for block in Levenshtein.opcodes(said.tolist(), found.tolist()):
        count = block.src_end - block.src_start
        guide[block.src_start : block.src_end] = np.linspace(block.dest_start, block.dest_end, count, endpoint=False)
    padded = np.pad(guide, _BAND, constant_values=(0, len(found)))
    return np.maximum(padded[: len(said)] - _BAND, 0), np.minimum(padded[2 * _BAND :] + _BAND, len(found))
