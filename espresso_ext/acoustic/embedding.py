"""Token embeddings that are a learnt projection of the quantizer's own vectors.

With several codebooks, most codes are rare and mean little alone. Unconstrained embeddings then overfit.
"""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from espresso_ext.quantizers import load_quantizer


class _Projected(nn.Module):
    vectors: Tensor

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors, persistent=False)

    def forward(self, projection: Tensor) -> Tensor:
        return self.vectors @ projection

    def right_inverse(self, table: Tensor) -> Tensor:
        """The initial projection, which keeps the vectors' principal axes."""
        return torch.eye(self.vectors.shape[1], table.shape[1])


def tie_to_codebooks(embedding: nn.Embedding, quantizer: Path) -> None:
    codebooks = load_quantizer(quantizer).centred_codebooks()
    vectors = codebooks.flatten(0, 1)
    axes = torch.linalg.eigh(vectors.T @ vectors).eigenvectors.flip(1)[:, : 2 * embedding.embedding_dim]
    scale = 0.1 * (embedding.embedding_dim * codebooks.shape[1] / vectors.square().sum()).sqrt()
    parametrize.register_parametrization(embedding, "weight", _Projected(scale * vectors @ axes), unsafe=True)
