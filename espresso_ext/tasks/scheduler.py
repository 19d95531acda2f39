"""The scheduler `reduce_lr_on_plateau_v2`."""

from dataclasses import dataclass
from typing import Any

from fairseq.optim.lr_scheduler import LR_SCHEDULER_REGISTRY, register_lr_scheduler
from fairseq.optim.lr_scheduler import reduce_lr_on_plateau as plateau

from espresso_ext.acoustic.options import option
from espresso_ext.tasks.names import unless_taken


@dataclass
class PlateauConfig(plateau.ReduceLROnPlateauLRScheduleConfig):
    start_reduce_lr_epoch: int = option(0, "the rate stays at --lr before this epoch")
    final_lr_scale: float = option(0.01, "the rate never falls below this share of --lr")


@unless_taken(LR_SCHEDULER_REGISTRY, register_lr_scheduler, "reduce_lr_on_plateau_v2", dataclass=PlateauConfig)
class LatePlateau(plateau.ReduceLROnPlateauLRSchedule):
    def __init__(self, cfg: PlateauConfig, optimizer: Any) -> None:
        super().__init__(cfg, optimizer)
        self.lr_scheduler.min_lrs = [cfg.final_lr_scale * cfg.lr[0]] * len(self.lr_scheduler.min_lrs)

    def step(self, epoch: int, val_loss: float | None = None) -> float:
        return super().step(epoch, val_loss if epoch >= self.cfg.start_reduce_lr_epoch else None)
