"""What the networks share: token embeddings, masking, the output layer, and how lengths change."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from espresso_ext.acoustic.options import option
from espresso_ext.compute.torch_ops import BackEndLinear, TorchOps
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.expressions import parse_expression
from espresso_ext.runtime.values import flag

Compiled = Callable[[list[Tensor]], list[Tensor]]
"""Maps utterances' inputs, on the host, to their logits on the device. Several threads may call it at once."""
Augment = Callable[[Tensor, Tensor], Tensor]
"""Changes a padded batch of frames, given their lengths."""


@dataclass(frozen=True)
class Config:
    embed_dim: int = option(128, "the width of a token's embedding")
    mask_prob: float = option(0.0, "the share of input frames that are masked in training")

    def each_layer(self, name: str, layers: int | None = None) -> list:
        """A setting's value for each layer. It may be given as a list, or as one value for all the layers."""
        value = parse_expression(getattr(self, name), flag(name))
        values = list(value) if isinstance(value, list | tuple) else [] if value is None else [value] * (layers or 1)
        numbers = [number for each in values for number in (each if isinstance(each, list | tuple) else [each])]
        if (layers and len(values) != layers) or not all(type(number) is int and number > 0 for number in numbers):
            raise EspressoError(
                f"{flag(name)} is {value}.", f"Give a whole number above 0 for each of {layers or 'the'} layers."
            )
        return values


@dataclass(frozen=True)
class Ends:
    """The sizes of a network's inputs and outputs. The data decides them."""

    input_dim: int
    """The dimension of features, or the number of codebooks of tokens."""
    num_pdfs: int
    codebook_size: int = 0
    """It is 0 if the inputs are features."""
    ratio: int = 0
    """The number of outputs for each input frame, chosen to fit a 10 ms graph. If it is 0, the strides decide."""
    in_channels: int = 1
    """The number of channels that the front end cuts a frame into. If it is 0, each feature is a channel."""


class Network(nn.Module, ABC):
    names: ClassVar[tuple[str, ...]]
    """Its model's name in fairseq, followed by the names of its other architectures."""
    Config: ClassVar[type]
    SORTED_BATCHES = 8
    """The number of the back end's batches that `compiled` takes at once, so that it can sort them by length."""

    def __init__(self, config: Any, ends: Ends) -> None:
        super().__init__()
        self.config, self.ends = config, ends
        self.width = config.embed_dim if ends.codebook_size else ends.input_dim
        if ends.codebook_size:
            self.embedding = nn.Embedding(ends.input_dim * ends.codebook_size, self.width)
            nn.init.normal_(self.embedding.weight, std=0.1)

    def _add_output(self, shapes: list[tuple[int, int]]) -> None:
        """Add the output layer. `shapes` has each hidden layer's width and its total stride over the input frames."""
        self.shapes, (width, stride) = shapes, shapes[-1]
        self.stride, self.upsample = stride, stride * self.ends.ratio or 1
        self.fc_out = nn.Linear(width, self.upsample * self.ends.num_pdfs)

    @abstractmethod
    def hidden_lengths(self, lengths: Tensor) -> Tensor:
        """The number of frames that the last hidden layer gives for inputs of these lengths."""

    @abstractmethod
    def _hidden(self, x: Tensor, lengths: Tensor) -> Iterator[Tensor]:
        """Each layer's output in turn, for [B, T, width] frames whose padding is zero."""

    def output_lengths(self, lengths: Tensor) -> Tensor:
        outputs = self.hidden_lengths(lengths).clamp_min(0) * self.upsample
        return torch.minimum(outputs, lengths * self.ends.ratio) if self.ends.ratio else outputs

    def forward(self, inputs: Tensor, lengths: Tensor, augment: Augment | None = None) -> Tensor:
        """[B, T, C] codes or [B, T, D] features to [B, outputs, pdfs] logits. Padding has no effect."""
        return self.tapped(inputs, lengths, augment, len(self.shapes))[0]

    def tapped(self, inputs: Tensor, lengths: Tensor, augment: Augment | None, layer: int) -> tuple[Tensor, Tensor]:
        """The logits, and the output of `layer`, counted from 1."""
        x = self._embed(inputs)
        x = functional.dropout1d(augment(x, lengths) if augment else x, self.config.mask_prob, self.training)
        for number, hidden in enumerate(self._hidden(x * real_frames(lengths, x), lengths), 1):
            if number == layer:
                tap = hidden
        return self.fc_out(hidden).view(len(x), -1, self.ends.num_pdfs), tap

    def compiled(self, ops: TorchOps) -> Compiled:
        """A fast copy for inference. It batches utterances of similar lengths, and runs its linear layers on `ops`."""
        network = copy.deepcopy(self).eval().to(ops.device)
        for module in list(network.modules()):
            for name, child in module.named_children():
                if isinstance(child, nn.Linear):
                    setattr(module, name, BackEndLinear(ops, child.weight, child.bias))

        def run(inputs: list[Tensor]) -> list[Tensor]:
            outputs = {}
            for batch in _sorted_batches([len(each) for each in inputs], 2 * ops.batch_frames):
                lengths = torch.tensor([len(inputs[i]) for i in batch])
                padded = pad_sequence([inputs[i] for i in batch], batch_first=True)
                logits = network(*(each.to(ops.device, non_blocking=True) for each in (padded, lengths)))
                for i, rows, count in zip(batch, logits, network.output_lengths(lengths).tolist(), strict=True):
                    outputs[i] = rows[:count]
            return [outputs[i] for i in range(len(inputs))]

        return run

    def _embed(self, inputs: Tensor) -> Tensor:
        return self.embedding(self._rows(inputs)).sum(-2) if self.ends.codebook_size else inputs

    def _rows(self, codes: Tensor) -> Tensor:
        """Each code's row in the embedding table, where the codebooks lie one after another."""
        return codes + self.ends.codebook_size * torch.arange(self.ends.input_dim, device=codes.device)


def real_frames(lengths: Tensor, x: Tensor) -> Tensor:
    """[B, T, 1], false on the padding of the [B, T, ...] batch `x`."""
    return (torch.arange(x.shape[1], device=x.device) < lengths[:, None])[..., None]


def _sorted_batches(lengths: list[int], frames: int) -> Iterator[list[int]]:
    """Indices in batches of at most `frames` padded frames. No row of a batch is more than a quarter padding."""
    batch: list[int] = []
    for i in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (lengths[i] * (len(batch) + 1) > frames or 3 * lengths[i] > 4 * lengths[batch[0]]):
            yield batch
            batch = []
        batch.append(i)
    if batch:
        yield batch
