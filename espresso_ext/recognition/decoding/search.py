"""Calling our beam search, which is in compute/kernels/decoding/."""

import ctypes
import weakref
from collections.abc import Sequence

import numpy as np

from espresso_ext.compute.kernels import load_decoding
from espresso_ext.kaldi.decode import DecoderOptions
from espresso_ext.kaldi.fst import ConstFst
from espresso_ext.recognition.decoding.word_lattice import WORD_ARC, WordLattice

_MOST_STATES = 3000
"""A word lattice with more states than this loses its worst paths."""


class StateLattice:
    """The paths through the graph that lie within the lattice beam. It is false if the search found none."""

    def __init__(self, graph: ConstFst, pdfs: np.ndarray, scores: np.ndarray, options: DecoderOptions) -> None:
        """`pdfs` has the column of the [T, pdfs] `scores` for each input label of the graph."""
        scores = np.ascontiguousarray(scores, np.float32)
        self._library, self._graph, self._frames = load_decoding(), graph, len(scores)  # It points into the graph.
        self._pointer = self._library.beam_search(
            *(graph.states.ctypes.data, graph.arcs.ctypes.data, graph.start, pdfs.ctypes.data, len(pdfs)),
            *(scores.ctypes.data, *scores.shape, options.acoustic_scale),
            *(options.beam, options.lattice_beam, options.max_active),
        )
        if self._pointer:
            weakref.finalize(self, self._library.free_lattice, self._pointer)

    def __bool__(self) -> bool:
        return bool(self._pointer)

    def words(self, beam: float) -> WordLattice:
        """Each sequence of words within `beam` of the best, with the costs of its own best path."""
        arcs = ctypes.c_void_p()
        count = self._library.determinize(self._pointer, beam, _MOST_STATES, ctypes.byref(arcs))
        copy = np.frombuffer(ctypes.string_at(arcs, count * WORD_ARC.itemsize), WORD_ARC)
        self._library.free_arcs(arcs)
        return WordLattice(copy)

    def align(self, words: Sequence[int]) -> tuple[list[int], list[int]]:
        """For the best path with these words: each frame's transition, and the frame at which each word is output."""
        wanted = np.array([*words, 0], np.int32)
        transitions, frames = np.zeros(self._frames, np.int32), np.zeros(len(words), np.int32)
        found = self._library.align_words(self._pointer, *(each.ctypes.data for each in (wanted, transitions, frames)))
        assert found
        return transitions.tolist(), frames.tolist()
