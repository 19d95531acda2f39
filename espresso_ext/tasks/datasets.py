"""Batches of inputs with frame labels, numerator graphs or transcripts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from fairseq.data import FairseqDataset
from torch.nn.utils.rnn import pad_sequence

from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.hmm.graphs import numerator_graph
from espresso_ext.acoustic.lfmmi import Numerator
from espresso_ext.acoustic.model import as_input
from espresso_ext.acoustic.targets import GraphedFrames, LabelledFrames, Supervised, TranscribedFrames
from espresso_ext.kaldi.fst import read_fst

Item = tuple[str, torch.Tensor, Any, tuple[torch.Tensor, int] | None]
"""An utterance's id, inputs and target. With a teacher, also its codes and the frame at which the inputs begin."""

_MAX_CACHED_ARCS = 5_000_000
"""About 200 MB of graphs."""


class NumeratorReader:
    """Parsing a batch's graphs takes as long as a GPU's training step, so the first ones are kept in memory."""

    def __init__(self, data: GraphedFrames) -> None:
        self._data, self._cache, self._cached_arcs = data, dict[str, Numerator](), 0

    def __call__(self, utterance: str) -> Numerator:
        if numerator := self._cache.get(utterance):
            return numerator
        data = self._data
        pdfs = data.alignments.get(utterance) if data.alignments else None
        graph = numerator_graph(read_fst(data.places[utterance]), data.num_pdfs)
        numerator = Numerator(graph, None if pdfs is None else pdfs[:, 0].copy())
        if self._cached_arcs < _MAX_CACHED_ARCS:
            self._cache[utterance] = numerator
            self._cached_arcs += len(graph.arcs)
        return numerator


def whole_targets(data: Supervised) -> Callable[[str], Any] | None:
    """A function from an utterance to its one target, or None if each frame has a label."""
    if isinstance(data, TranscribedFrames):
        return data.targets
    return NumeratorReader(data) if isinstance(data, GraphedFrames) else None


def sample_of(items: list[Item], is_chunk: bool) -> dict[str, Any]:
    """A padded batch, in the form that fairseq passes to the criterion."""
    utterances, inputs, targets, teacher = map(list, zip(*items, strict=True))
    lengths = [len(each) for each in inputs]
    padded = pad_sequence(inputs, batch_first=True)
    return {
        "utterances": utterances,
        "lengths": lengths,  # fairseq moves tensors to the GPU, and this list stays on the host.
        "net_input": {"src_tokens": padded, "src_lengths": torch.tensor(lengths, device=padded.device)},
        "target": targets,
        "teacher": teacher,
        "is_chunk": is_chunk,
        "ntokens": sum(lengths),
        "nsentences": len(items),
    }


def rows_of(sample: dict[str, Any], rows: list[int]) -> dict[str, Any]:
    """A smaller batch, with only these rows."""
    inputs = [x[:length] for x, length in zip(sample["net_input"]["src_tokens"], sample["lengths"], strict=True)]
    items = list(zip(sample["utterances"], inputs, sample["target"], sample["teacher"], strict=True))
    return sample_of([items[row] for row in rows], sample["is_chunk"])


class FrameDataset(FairseqDataset):
    """No utterance is dropped because of its length.

    With frame labels, an utterance of more than `max_frames` is cut into equal pieces, and one that is shorter than a
    chunk repeats its last frame. Otherwise a long utterance makes a batch by itself.
    """

    def __init__(
        self, data: Supervised, max_frames: int, chunking: Chunking, cmvn: np.ndarray | None = None, seed: int = 0
    ) -> None:
        self.data, self.chunking, self.cmvn, self.seed, self.epoch = data, chunking, cmvn, seed, 1
        self._target = whole_targets(data)
        self.pieces: list[tuple[str, int, int]] = []
        for utterance, length in data.lengths.items():
            count = -(-length // max_frames) if isinstance(data, LabelledFrames) and not chunking.chunk_width else 1
            self.pieces += [(utterance, i * length // count, (i + 1) * length // count) for i in range(count)]
        chunk = (
            chunking.chunk_width and chunking.chunk_width + chunking.chunk_left_context + chunking.chunk_right_context
        )
        self.sizes = np.array([min(chunk or end - start, max_frames) for _, start, end in self.pieces])

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, index: int) -> Item:
        (utterance, start, end), data = self.pieces[index], self.data
        frames = data.inputs.read_checked(utterance, 0, data.lengths[utterance])
        if width := self.chunking.chunk_width:
            start = int(np.random.default_rng([self.seed, self.epoch, index]).integers(max(end - width, 0) + 1))
            end, frames = start + width, self.chunking.chunk(frames, start)
        else:
            frames = self.chunking.whole(frames)[start:end]
        first = start + self.chunking.label_delay - (self.chunking.chunk_left_context if width else 0)
        teacher = None if data.teacher is None else (as_input(data.teacher.read(utterance)), first)
        if self._target:
            return utterance, as_input(frames, self.cmvn), self._target(utterance), teacher
        assert isinstance(data, LabelledFrames)
        labels = data.targets(utterance).take(np.arange(start * data.per_frame, end * data.per_frame), mode="clip")
        return utterance, as_input(frames, self.cmvn), as_input(labels), teacher

    def collater(self, samples: list[Item]) -> dict[str, Any]:
        return sample_of(samples, bool(self.chunking.chunk_width)) if samples else {}

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        """Reused loader processes would draw the first epoch's chunks in every epoch."""
        return not self.chunking.chunk_width

    def num_tokens(self, index: int) -> int:
        return int(self.sizes[index])

    def size(self, index: int) -> int:
        return int(self.sizes[index])

    def ordered_indices(self) -> np.ndarray:
        """Sorted by length, so that batches need little padding. Ties are shuffled; fairseq seeds numpy for this."""
        shuffled = np.random.permutation(len(self))
        return shuffled[np.argsort(self.sizes[shuffled], kind="stable")]
