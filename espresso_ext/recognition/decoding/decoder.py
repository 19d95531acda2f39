"""A recognizer's search and rescoring: acoustic scores in, timed words out. It follows stages 7 and 8 step by step."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import chunked

from espresso_ext.acoustic.objectives import stored_objective
from espresso_ext.kaldi.ctm import Word, join_spelt_words
from espresso_ext.kaldi.decode import DecoderOptions
from espresso_ext.kaldi.fst import read_const_fst
from espresso_ext.kaldi.hmms import TransitionModel
from espresso_ext.kaldi.lang import read_words
from espresso_ext.kaldi.nbest import NeuralRescoring, neural_costs
from espresso_ext.recognition.decoding.ngrams import ConstArpaLm, FstLm, WithNewWords
from espresso_ext.recognition.decoding.search import StateLattice
from espresso_ext.recognition.decoding.splicing import Hmms, NewWord, splice
from espresso_ext.recognition.decoding.word_lattice import WordLattice, sentence_cost
from espresso_ext.recognition.decoding.word_times import WordTimer
from espresso_ext.recognition.new_words import Phrase
from espresso_ext.runtime.errors import EspressoError

_UTTERANCES_AT_ONCE = 64
"""The neural LM scores the hypotheses of this many together."""


class _Searched(NamedTuple):
    key: str
    states: StateLattice
    words: WordLattice


class Decoder:
    """It reads the folder's graph once, and searches an utterance on each core. It rescores with any G.carpa there."""

    def __init__(self, folder: Path, header: dict[str, Any], neural: NeuralRescoring | None = None) -> None:
        self._folder, self._header, self._options = folder, header, DecoderOptions(**header["search"])
        self._objective = stored_objective(header, folder)
        self._model, self._graph = TransitionModel(folder / "final.mdl"), read_const_fst(folder / "HCLG.fst")
        self._spellings = {int(number): word for word, number in read_words(folder).items()}
        self._check_graph()
        self._timer = WordTimer(folder, self._model)
        self._neural = neural
        self._large_lm = ConstArpaLm(folder / "G.carpa") if (folder / "G.carpa").exists() else None
        self._graph_lm = FstLm(folder / "G.fst") if self._neural or self._large_lm else None
        self._new_costs: Mapping[int, float] = {}
        self._favoured: np.ndarray = np.zeros(0, int)
        self._boost = 0.0

    def with_words(self, phrases: Sequence[Phrase], vocabulary_size: int, boost: float) -> "Decoder":
        """A decoder that also knows the phrases. Each is e to the `boost` times as likely as an average word.

        A phrase's words get labels of their own. A single word that the graph has already is favoured there too.
        """
        other, labels, cost = copy(self), count(max(self._spellings) + 1), math.log(vocabulary_size)
        numbered = [[(next(labels), word) for word in phrase] for phrase in phrases]
        other._spellings = self._spellings | {label: word.text for phrase in numbered for label, word in phrase}
        other._new_costs = {label: 0 if n else cost for phrase in numbered for n, (label, _) in enumerate(phrase)}
        single = {phrase[0].text for phrase in phrases if len(phrase) == 1}
        other._favoured = np.array([label for label, word in self._spellings.items() if word in single], int)
        hmms = Hmms(self._folder, self._model)
        spoken = [[NewWord(label, word.variants) for label, word in phrase] for phrase in numbered]
        other._graph, other._boost = splice(self._graph, hmms, spoken, cost - boost), boost
        return other

    def __call__(self, matrices: Iterable[tuple[str, np.ndarray]], device: str = "cpu") -> dict[str, list[Word]]:
        """The words of each [T, pdfs] matrix that gives a lattice. `device` is that of a neural LM."""
        import torch

        from espresso_ext.compute.threads import parallel_map

        searched: Iterable[_Searched] = filter(None, parallel_map(self._search, matrices, torch.device("cpu")))
        if self._neural:
            searched = (each for some in chunked(searched, _UTTERANCES_AT_ONCE) for each in self._rescore(some, device))
        return {each.key: self._best_words(each) for each in searched}

    def _check_graph(self) -> None:
        arcs = self._graph.arcs
        labels, words = (int(arcs[field].view("<u4").max(initial=0)) for field in ("label", "output"))
        if self._graph.start < 0 or labels >= len(self._model.pdfs) or words not in self._spellings:
            raise EspressoError(
                f"the HCLG.fst of {self._folder} was not made with its final.mdl and words.txt.",
                "Copy the folder again, or run stage 8 again.",
            )

    def _search(self, named: tuple[str, np.ndarray]) -> _Searched | None:
        key, scores = named
        if scores.shape[1] <= self._model.pdfs.max():
            raise EspressoError(
                f"the model gives {scores.shape[1]} pdfs, and the graph of {self._folder} needs more.",
                "Copy the folder again, or run stage 8 again.",
            )
        if not (states := StateLattice(self._graph, self._model.pdfs, scores, self._options)):
            return None
        margin = self._neural.margin if self._neural else None
        words = states.words(self._options.lattice_beam if margin is None else margin + abs(self._boost))
        if self._graph_lm and self._large_lm:
            words = words.rescored(*(WithNewWords(lm, self._new_costs) for lm in (self._graph_lm, self._large_lm)))
        return _Searched(key, states, words.favouring(self._favoured, self._boost))

    def _rescore(self, searched: list[_Searched], device: str) -> Iterator[_Searched]:
        """Keep the best hypotheses of each lattice, and interpolate their LM costs with the neural LM's."""
        assert self._neural and self._graph_lm
        settings, graph_lm = self._neural, WithNewWords(self._graph_lm, self._new_costs)
        margin = math.inf if settings.margin is None else settings.margin
        lists = [list(islice(each.words.best_paths(margin), settings.nbest)) for each in searched]
        sentences = [[self._labels(path) for path in paths] for paths in lists]
        costs = neural_costs(settings.language_model(device), sentences)
        for each, paths, new in zip(searched, lists, costs, strict=True):
            changes = [cost - sentence_cost(graph_lm, path) for path, cost in zip(paths, new, strict=True)]
            yield each._replace(words=WordLattice.of_paths(paths, [settings.weight * change for change in changes]))

    def _best_words(self, searched: _Searched) -> list[Word]:
        header, shift = self._header, self._header["frame_shift"]
        scale = self._objective.lattice_scale / header["lm_weight"] / self._options.acoustic_scale
        lattice = searched.words.weighted(scale, header["penalty"])
        path = next(lattice.best_paths())
        labels = path["word"][:-1].tolist()
        spans = self._timer(labels, *searched.states.align(labels))
        confidences = lattice.confidences(path, spans, self._spellings.__getitem__)
        words = [
            Word(word, round(first * shift, 2), round((stop - first) * shift, 2), round(confidence, 2))
            for word, (first, stop), confidence in zip(self._labels(path), spans, confidences, strict=True)
        ]
        return list(join_spelt_words(words))

    def _labels(self, path: np.ndarray) -> list[str]:
        return [self._spellings[label] for label in path["word"][:-1].tolist()]
