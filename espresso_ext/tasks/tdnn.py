"""The model `speech_tdnn`: fairseq's wrapper around our network."""

import ast
from dataclasses import dataclass, field
from pathlib import Path

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model
from torch import Tensor

from espresso_ext.acoustic.embedding import tie_to_codebooks
from espresso_ext.acoustic.targets import LabelledFrames
from espresso_ext.acoustic.tdnn import Tdnn, TdnnShape
from espresso_ext.files import read_json
from espresso_ext.tasks.hybrid import HybridTask


@dataclass
class TdnnConfig(FairseqDataclass):
    hidden_sizes: str = field(default="640", metadata={"help": "a width for all layers, or a list of them"})
    kernel_sizes: str = field(default="[5, 3, 3, 3, 3]", metadata={"help": "a list of odd sizes, one a layer"})
    dilations: str = field(default="[1, 1, 1, 3, 3]", metadata={"help": "a dilation for all layers, or a list"})
    embed_dim: int = field(default=128, metadata={"help": "the width of a token's embedding"})
    dropout: float = field(default=0.0, metadata={"help": "dropout after each layer"})
    mask_prob: float = field(default=0.0, metadata={"help": "the share of input frames hidden in training"})


def _shape(cfg: TdnnConfig, frames: LabelledFrames) -> TdnnShape:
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
    def __init__(self, cfg: TdnnConfig, train: LabelledFrames, quantizer: Path | None) -> None:
        super().__init__()
        self.encoder = Tdnn(_shape(cfg, train))
        if quantizer:
            tie_to_codebooks(self.encoder.embedding, quantizer)
        self.register_buffer("state_prior", torch.from_numpy(train.state_prior()).float())

    @classmethod
    def build_model(cls, cfg: TdnnConfig, task: HybridTask) -> "TdnnModel":
        return cls(cfg, task.frames("train"), read_json(Path(task.cfg.data) / "stores.json").get("quantizer"))

    def forward(self, src_tokens: Tensor, src_lengths: Tensor) -> Tensor:
        return self.encoder(src_tokens, src_lengths)
