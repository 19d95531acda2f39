"""A time-delay neural network on token embeddings or continuous features."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class TdnnShape:
    input_dim: int
    """The width of a feature vector, or of a token's embedding."""
    num_codebooks: int
    """0 for continuous features."""
    codebook_size: int
    hidden_sizes: list[int]
    kernel_sizes: list[int]
    dilations: list[int]
    num_pdfs: int
    upsample: int
    dropout: float = 0.0
    mask_prob: float = 0.0
    """The share of input frames that training hides."""


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.tdnn = nn.Conv1d(inputs, outputs, kernel, dilation=dilation, padding=dilation * (kernel - 1) // 2)
        self.bn = nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.bn(self.tdnn(x)))


class Tdnn(nn.Module):
    def __init__(self, shape: TdnnShape) -> None:
        super().__init__()
        self.shape = shape
        if shape.num_codebooks:
            self.embedding = nn.Embedding(shape.num_codebooks * shape.codebook_size, shape.input_dim)
            nn.init.normal_(self.embedding.weight, std=0.1)
        widths = [shape.input_dim, *shape.hidden_sizes]
        layers = zip(widths[:-1], widths[1:], shape.kernel_sizes, shape.dilations, strict=True)
        self.tdnn = nn.ModuleList(_Layer(*layer) for layer in layers)
        self.fc_out = nn.Linear(widths[-1], shape.upsample * shape.num_pdfs)

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """[B, T, C] codes or [B, T, D] features to [B, upsample T, pdfs] logits. Padding has no effect."""
        shape = self.shape
        if shape.num_codebooks:
            offsets = shape.codebook_size * torch.arange(shape.num_codebooks, device=inputs.device)
            inputs = self.embedding(inputs + offsets).sum(2)
        real = (torch.arange(inputs.shape[1], device=inputs.device) < lengths[:, None])[:, None]
        x = functional.dropout1d(inputs, shape.mask_prob, self.training).transpose(1, 2)
        for layer in self.tdnn:
            x = functional.dropout(layer(x * real), shape.dropout, self.training)
        return self.fc_out(x.transpose(1, 2)).view(len(x), -1, shape.num_pdfs)
