"""Token embeddings that are a learnt projection of the quantizer's own vectors.

With several codebooks, most codes are rare and mean little alone. Unconstrained embeddings then overfit.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from espresso_ext.acoustic.resampling import Resampling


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


def tie_to_codebooks(embedding: nn.Embedding, codebooks: Tensor, resampling: Resampling | None = None) -> None:
    """`codebooks` is [codebooks, codes, dim], each centred. Tokens that share a frame get a projection each."""
    width, size = embedding.embedding_dim, codebooks.shape[1]
    vectors = codebooks.flatten(0, 1)
    axes = torch.linalg.eigh(vectors.T @ vectors).eigenvectors.flip(1)[:, : 2 * width]
    vectors = 0.1 * (width * size / vectors.square().sum()).sqrt() * vectors @ axes
    if resampling:
        vectors = torch.block_diag(*[vectors] * resampling.tokens_per_frame, torch.eye(size, resampling.positions))
    parametrize.register_parametrization(embedding, "weight", _Projected(vectors), unsafe=True)
