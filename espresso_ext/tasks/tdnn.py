"""The model `speech_tdnn`: fairseq's wrapper around our network."""

import ast
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model
from torch import Tensor

from espresso_ext.acoustic.model import AcousticModel
from espresso_ext.acoustic.targets import LabelledFrames
from espresso_ext.acoustic.tdnn import Tdnn, TdnnShape
from espresso_ext.tasks.hybrid import HybridTask


@dataclass
class TdnnConfig(FairseqDataclass):
    hidden_sizes: str = field(default="640", metadata={"help": "a width for all layers, or a list of them"})
    kernel_sizes: str = field(default="[5, 3, 3, 3, 3]", metadata={"help": "a list of odd sizes, one a layer"})
    dilations: str = field(default="[1, 1, 1, 3, 3]", metadata={"help": "a dilation for all layers, or a list"})
    embed_dim: int = field(default=128, metadata={"help": "the width of a token's embedding"})
    dropout: float = field(default=0.0, metadata={"help": "dropout after each layer"})
    mask_prob: float = field(default=0.0, metadata={"help": "the share of input frames hidden in training"})


def _shape(cfg: Any, frames: LabelledFrames) -> TdnnShape:
    kernels = list(ast.literal_eval(cfg.kernel_sizes))
    hidden, dilations = (
        [value] * len(kernels) if isinstance(value, int) else list(value)
        for value in map(ast.literal_eval, (cfg.hidden_sizes, cfg.dilations))
    )
    spec = frames.inputs.spec
    inputs = (cfg.embed_dim, spec.codes.num_codebooks, spec.codes.codebook_size) if spec.codes else (spec.dim, 0, 0)
    return TdnnShape(*inputs, hidden, kernels, dilations, frames.num_pdfs, frames.upsample, cfg.dropout, cfg.mask_prob)


@register_model("speech_tdnn", dataclass=TdnnConfig)
class TdnnModel(BaseFairseqModel):
    def __init__(self, encoder: Tdnn, state_prior: Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("state_prior", state_prior)

    @classmethod
    def build_model(cls, cfg: TdnnConfig, task: HybridTask) -> "TdnnModel":
        frames = task.frames("train")
        return cls(Tdnn(_shape(cfg, frames)), torch.from_numpy(frames.state_prior()).float())

    def forward(self, src_tokens: Tensor, src_lengths: Tensor) -> Tensor:
        return self.encoder(src_tokens, src_lengths)


def read_checkpoint(path: Path, train: LabelledFrames) -> tuple[AcousticModel, dict[str, Any]]:
    """The model in a fairseq checkpoint, and its score on the validation set."""
    import argparse

    with torch.serialization.safe_globals([argparse.Namespace]):
        stored = torch.load(path, map_location="cpu", weights_only=True)
    cfg = stored["cfg"]["model"]
    cfg = argparse.Namespace(**cfg) if isinstance(cfg, dict) else cfg
    model = TdnnModel(Tdnn(_shape(cfg, train)), stored["model"]["state_prior"])
    model.load_state_dict(stored["model"])
    loss = stored["extra_state"]["val_loss"] * math.log(2)
    summary = {"summary": f"dev cross-entropy {loss:.3f} nats a frame", "dev_cross_entropy": loss}
    return AcousticModel(model.encoder, model.state_prior, train.inputs.spec, train.tree), summary
