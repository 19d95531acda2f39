"""The task `encoder_adaptation`: the hybrid task, with some of an encoder's blocks trained in front of the network."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.tasks import register_task
from more_itertools import partition
from omegaconf import II, MISSING
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from espresso_ext.acoustic.networks.base import real_frames
from espresso_ext.acoustic.options import option
from espresso_ext.compute.backends import has_bf16
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.trainable import TrainableBlocks
from espresso_ext.tasks.hybrid import HybridConfig, HybridTask
from espresso_ext.tasks.models import HybridModel

_SPAN_FRAMES, _BLOCK_DROPOUT = 5, 0.1
_WARMUP_UPDATES = 30
"""The blocks' learning rate rises over this many updates, once they are no longer frozen."""


@dataclass
class AdaptationConfig(HybridConfig):
    encoder: str = option(MISSING, "the hub name or the folder of the encoder whose features the inputs are")
    adapt_layers: int = option(MISSING, "the number of blocks to train, above the layer of the inputs")
    encoder_lr_scale: float = option(MISSING, "the blocks' learning rate, as a share of --lr")
    span_mask_prob: float = option(0.0, f"the share of the blocks' inputs that is masked, in spans of {_SPAN_FRAMES}")
    frozen_updates: int = option(0, "the blocks wait this long, so that an untrained network does not harm them")


class AdaptedModel(HybridModel):
    """As in every hybrid model, `encoder` is fairseq's name for the acoustic network."""

    def __init__(self, model: HybridModel, blocks: TrainableBlocks, cfg: AdaptationConfig) -> None:
        super().__init__(model.encoder, model.state_prior)
        self.blocks, self.cfg = blocks, cfg
        self.norm = nn.BatchNorm1d(blocks.checkpoint.dim, affine=False)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, *arguments: Any, **options: Any) -> Any:
        frames, lengths = src_tokens[real_frames(src_lengths, src_tokens)[..., 0]], src_lengths.tolist()
        if self.training:
            frames = mask_spans(frames, self.cfg.span_mask_prob)
        with torch.set_grad_enabled(self.training and self.num_updates >= self.cfg.frozen_updates):
            frames = self.blocks(frames, lengths)
        padded = pad_sequence(list(self.norm(frames).split(lengths)), batch_first=True)
        return super().forward(padded, src_lengths, *arguments, **options)


def mask_spans(frames: Tensor, share: float) -> Tensor:
    """Replace random spans of the [rows, dim] frames with their mean. Spans that overlap mask less than `share`."""
    starts = (torch.rand(1, len(frames), device=frames.device) < share / _SPAN_FRAMES).float()
    masked = functional.max_pool1d(starts, _SPAN_FRAMES, 1, _SPAN_FRAMES // 2).T > 0
    return torch.where(masked, frames.mean(0), frames)


@register_task("encoder_adaptation", dataclass=AdaptationConfig)
class AdaptationTask(HybridTask):
    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        first = self.train.spec.layer
        assert isinstance(first, int)
        numbers = range(first, first + self.cfg.adapt_layers)
        blocks = TrainableBlocks(Checkpoint.open(self.cfg.encoder), numbers, _BLOCK_DROPOUT)
        for weight in blocks.parameters():
            vars(weight)["is_pretrained"] = True
        self.model = AdaptedModel(super().build_model(cfg, from_checkpoint), blocks, self.cfg)
        return self.model

    def precision(self, model: Any) -> torch.autocast:
        """Validation is in bf16 too. In fp32 it would take a fifth of the time, and nothing is chosen by it."""
        device = next(model.parameters()).device
        return torch.autocast(device.type, torch.bfloat16, self.cfg.autocast and has_bf16(device))

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        new, pretrained = optimizer.param_groups
        warmth = min(max(update_num + 1 - self.cfg.frozen_updates, 0) / _WARMUP_UPDATES, 1)
        pretrained["lr"] = new["lr"] * self.cfg.encoder_lr_scale * warmth
        super().optimizer_step(optimizer, model, update_num)


@dataclass
class AdaptationAdamConfig(FairseqDataclass):
    weight_decay: float = option(0.0, "the weight decay of the new weights; the pretrained ones have none")
    lr: list[float] = II("optimization.lr")


@register_optimizer("adaptation_adam", dataclass=AdaptationAdamConfig)
class AdaptationAdam(FairseqOptimizer):
    """torch's fused AdamW, with the pretrained weights in a group of their own."""

    def __init__(self, cfg: AdaptationAdamConfig, params: list[nn.Parameter]) -> None:
        super().__init__(cfg)
        new, pretrained = map(list, partition(lambda weight: hasattr(weight, "is_pretrained"), params))
        groups = [{"params": new, "weight_decay": cfg.weight_decay}, {"params": pretrained, "weight_decay": 0.0}]
        self._optimizer = torch.optim.AdamW(groups, cfg.lr[0], fused=True)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return {}
