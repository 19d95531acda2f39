"""Batches of inputs with frame labels or numerator graphs."""

from typing import Any

import numpy as np
import torch
from fairseq.data import FairseqDataset
from torch.nn.utils.rnn import pad_sequence

from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.lfmmi import Transcript, numerator
from espresso_ext.acoustic.model import as_input
from espresso_ext.acoustic.targets import GraphedFrames, LabelledFrames, Supervised
from espresso_ext.kaldi.fst import read_fst

Item = tuple[str, torch.Tensor, Any, tuple[torch.Tensor, int] | None]
"""An utterance's id, inputs and target, and any teacher's codes with the input frame at which those inputs start."""


def transcript(data: GraphedFrames, utterance: str) -> Transcript:
    pdfs = data.alignments.get(utterance) if data.alignments else None
    graph = numerator(read_fst(data.places[utterance]), data.num_pdfs)
    return Transcript(graph, None if pdfs is None else as_input(pdfs))


def sample_of(items: list[Item], is_chunk: bool) -> dict[str, Any]:
    utterances, inputs, targets, teacher = map(list, zip(*items, strict=True))
    lengths = torch.tensor([len(each) for each in inputs], device=inputs[0].device)
    return {
        "utterances": utterances,
        "net_input": {"src_tokens": pad_sequence(inputs, batch_first=True), "src_lengths": lengths},
        "target": targets,
        "teacher": teacher,
        "is_chunk": is_chunk,
        "ntokens": int(lengths.sum()),
        "nsentences": len(items),
    }


def items_of(sample: dict[str, Any]) -> list[Item]:
    inputs = map(
        lambda x, count: x[:count], sample["net_input"]["src_tokens"], sample["net_input"]["src_lengths"].tolist()
    )
    return list(zip(sample["utterances"], inputs, sample["target"], sample["teacher"], strict=True))


class FrameDataset(FairseqDataset):
    """No utterance is dropped for its length.

    With labels, one of over `max_frames` is cut into equal pieces, and one shorter than a chunk repeats its last frame.
    With graphs, a long one is a batch by itself.
    """

    def __init__(
        self, data: Supervised, max_frames: int, chunking: Chunking, cmvn: np.ndarray | None = None, seed: int = 0
    ) -> None:
        self.data, self.chunking, self.cmvn, self.seed, self.epoch = data, chunking, cmvn, seed, 1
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
        if isinstance(data, GraphedFrames):
            return utterance, as_input(frames, self.cmvn), transcript(data, utterance), teacher
        assert isinstance(data, LabelledFrames)
        labels = data.targets(utterance).take(np.arange(start * data.per_frame, end * data.per_frame), mode="clip")
        return utterance, as_input(frames, self.cmvn), as_input(labels), teacher

    def collater(self, samples: list[Item]) -> dict[str, Any]:
        return sample_of(samples, bool(self.chunking.chunk_width)) if samples else {}

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        """Loader processes that lived on would draw the first epoch's chunks for ever."""
        return not self.chunking.chunk_width

    def num_tokens(self, index: int) -> int:
        return int(self.sizes[index])

    def size(self, index: int) -> int:
        return int(self.sizes[index])

    def ordered_indices(self) -> np.ndarray:
        """By length, so that batches need little padding, and otherwise at random. fairseq seeds numpy for this."""
        shuffled = np.random.permutation(len(self))
        return shuffled[np.argsort(self.sizes[shuffled], kind="stable")]
