"""N-best rescoring with a neural LM: lattices become lists of hypotheses, get the LM's costs, and become lattices."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.lang import read_words
from espresso_ext.kaldi.lattices import subtracting_pipe
from espresso_ext.lm.letters import join_pieces
from espresso_ext.runtime.files import check_version, read_json, write_json, write_lines

if TYPE_CHECKING:
    from espresso_ext.lm.neural import NeuralLm

SETTINGS = "neural_lm.json"
_VERSION = 2
"""Version 1 has no margin."""
_EXAMPLES = 64
_UTTERANCES_AT_ONCE = 200
_Lattice = list[list[str]]
"""The fields of its key, of its arcs as `from to word [weight]`, and of its final state as `state [weight]`."""


@dataclass(frozen=True)
class NeuralRescoring:
    model: str
    """A name on the Hugging Face hub, or a folder."""
    acoustic_scale: float
    """The scale at which the best hypotheses are chosen."""
    nbest: int
    weight: float
    """The neural LM's share of the LM score. The graph's n-gram LM keeps the rest."""
    examples: tuple[str, ...] = ()
    """Sentences for the model's prompt."""
    margin: float | None = None
    """A hypothesis is dropped if it costs this much more than the best. If only one is left, the model is not run."""

    def save(self, folder: Path) -> None:
        write_json(folder / SETTINGS, {"version": _VERSION} | asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "NeuralRescoring | None":
        if not (folder / SETTINGS).exists():
            return None
        stored = read_json(folder / SETTINGS)
        check_version(folder / SETTINGS, stored, _VERSION)
        del stored["version"]
        return cls(**stored | {"examples": tuple(stored["examples"])})

    def language_model(self, device: str) -> "NeuralLm":
        return _load(self.model, self.examples, device)

    def nbest_pipe(self) -> str:
        """The pipe from lattices to the text of a linear lattice for each of their best hypotheses."""
        return f"lattice-to-nbest --acoustic-scale={self.acoustic_scale} --n={self.nbest} ark:- ark,t:-"

    def close_to_best(self, costs: Sequence[float]) -> list[int]:
        """The places of the hypotheses that lie within the margin."""
        limit = min(costs) + (math.inf if self.margin is None else self.margin)
        return [place for place, cost in enumerate(costs) if cost <= limit]

    def merging_pipe(self, folder: Path) -> str:
        """The pipe from the output of `add_neural_costs` to lattices. `folder` has the graph's G.fst."""
        return f"nbest-to-lattice ark:- ark:- | {subtracting_pipe(folder, self.weight)}"


def choose_examples(data: DataDir) -> tuple[str, ...]:
    """Some of the transcripts, at random."""
    sentences = sorted({" ".join(words) for words in data.text().values() if words})
    return tuple(random.Random(0).sample(sentences, min(len(sentences), _EXAMPLES)))


def neural_costs(lm: "NeuralLm", lists: Sequence[Sequence[Sequence[str]]]) -> list[list[float]]:
    """The LM's cost of each hypothesis of each list. A hypothesis that has no rival costs nothing."""
    costs = iter(lm.costs([join_pieces(labels) for rivals in lists if len(rivals) > 1 for labels in rivals]))
    return [list(islice(costs, len(rivals))) if len(rivals) > 1 else [0.0] * len(rivals) for rivals in lists]


def add_neural_costs(folder: Path, lists: list[Path], device: str) -> int:
    """Copy each output of `nbest_pipe` to <its name>.scored, with the weighted costs added to its hypotheses.

    `folder` has the settings and words.txt. Returns the number of hypotheses that were kept.
    """
    settings, count = NeuralRescoring.load(folder), 0
    assert settings
    lm = settings.language_model(device)
    spellings = {number: word for word, number in read_words(folder).items() if number != "0"}

    def close_ones(lattices: list[_Lattice]) -> list[_Lattice]:
        weights = ([row[-1].split(",") for row in lattice[1:] if len(row) in (2, 4)] for lattice in lattices)
        costs = [sum(float(w[0]) + settings.acoustic_scale * float(w[1]) for w in each) for each in weights]
        return [lattices[place] for place in settings.close_to_best(costs)]

    def words(lattice: _Lattice) -> list[str]:
        return [spellings[arc[2]] for arc in lattice[1:-1] if arc[2] in spellings]

    def scored(file: Path, lines: TextIO) -> Iterator[str]:
        nonlocal count
        lattices = (list(rows) for has_fields, rows in groupby(map(str.split, lines), bool) if has_fields)
        utterances = (close_ones(list(each)) for _, each in groupby(lattices, lambda it: it[0][0].rpartition("-")[0]))
        while some := list(islice(utterances, _UTTERANCES_AT_ONCE)):
            count += sum(map(len, some))
            costs = neural_costs(lm, [list(map(words, rivals)) for rivals in some])
            for (*before, (state, *weight)), cost in zip(chain(*some), chain(*costs), strict=True):
                graph_cost, rest = (weight or ["0,0,"])[0].split(",", 1)
                yield from map(" ".join, before)
                yield f"{state} {float(graph_cost) + settings.weight * cost},{rest}\n"
            write_json(_progress_file(file), {"bytes": lines.buffer.tell()})

    for file in lists:
        with file.open(encoding="utf-8") as lines:
            write_lines(file.with_name(f"{file.name}.scored"), scored(file, lines))
    return count


def neural_progress(lists: list[Path]) -> Callable[[], float]:
    """A function that gives the share of these lists that the next `add_neural_costs` has scored."""
    notes, size = list(map(_progress_file, lists)), sum(file.stat().st_size for file in lists)
    for note in notes:
        note.unlink(missing_ok=True)
    return lambda: sum(read_json(note)["bytes"] for note in notes if note.exists()) / max(size, 1)


def _progress_file(file: Path) -> Path:
    return file.with_name(f"{file.name}.progress")


@lru_cache(maxsize=1)
def _load(model: str, examples: tuple[str, ...], device: str) -> "NeuralLm":
    from espresso_ext.lm.neural import NeuralLm

    return NeuralLm(model, [sentence.split() for sentence in examples], device)
