"""The task `speech_recognition_hybrid`: frames in, a pdf for each frame out."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import FairseqDataset
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask, register_task
from omegaconf import II, MISSING
from torch.nn.utils.rnn import pad_sequence

from espresso_ext.acoustic.model import as_input
from espresso_ext.acoustic.targets import LabelledFrames
from espresso_ext.files import read_json

PADDING = -100


@dataclass
class HybridConfig(FairseqDataclass):
    data: str = field(default=MISSING, metadata={"help": "folder with stores.json, which names each split's stores"})
    max_tokens: int = II("dataset.max_tokens")


class FrameDataset(FairseqDataset):
    """Utterances, with any that are longer than `max_frames` cut into equal pieces."""

    def __init__(self, frames: LabelledFrames, max_frames: int) -> None:
        self.frames = frames
        self.pieces: list[tuple[str, int, int]] = []
        for utterance, length in frames.lengths.items():
            count = -(-length // max_frames)
            self.pieces += [(utterance, i * length // count, (i + 1) * length // count) for i in range(count)]
        self.sizes = np.array([end - start for _, start, end in self.pieces])

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        utterance, start, end = self.pieces[index]
        targets = self.frames.targets(utterance)[start * self.frames.upsample : end * self.frames.upsample]
        return as_input(self.frames.inputs.read(utterance)[start:end]), as_input(targets)

    def collater(self, samples: list[tuple[torch.Tensor, torch.Tensor]]) -> dict[str, Any]:
        if not samples:
            return {}
        inputs, targets = map(list, zip(*samples, strict=True))
        return {
            "net_input": {
                "src_tokens": pad_sequence(inputs, batch_first=True),
                "src_lengths": torch.tensor([len(each) for each in inputs]),
            },
            "target": pad_sequence(targets, batch_first=True, padding_value=PADDING),
            "ntokens": sum(len(each) for each in targets),
            "nsentences": len(samples),
        }

    def num_tokens(self, index: int) -> int:
        return int(self.sizes[index])

    def size(self, index: int) -> int:
        return int(self.sizes[index])

    def ordered_indices(self) -> np.ndarray:
        """By length, so that batches need little padding, and otherwise at random. fairseq seeds numpy for this."""
        shuffled = np.random.permutation(len(self))
        return shuffled[np.argsort(self.sizes[shuffled], kind="stable")]


@register_task("speech_recognition_hybrid", dataclass=HybridConfig)
class HybridTask(FairseqTask):
    def frames(self, split: str) -> LabelledFrames:
        folder = Path(self.cfg.data)
        stores = read_json(folder / "stores.json")[split]
        return LabelledFrames(folder / stores["inputs"], folder / stores["alignments"])

    def load_dataset(self, split: str, **kwargs: Any) -> None:
        self.datasets[split] = FrameDataset(self.frames(split), self.cfg.max_tokens or 1000)

    @property
    def target_dictionary(self) -> None:
        return None
