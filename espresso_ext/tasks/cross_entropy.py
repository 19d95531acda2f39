"""The criterion `subsampled_cross_entropy_with_accuracy`."""

import math
from typing import Any

from fairseq import metrics
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from torch import Tensor, nn
from torch.nn import functional

from espresso_ext.tasks.hybrid import PADDING


@register_criterion("subsampled_cross_entropy_with_accuracy", dataclass=FairseqDataclass)
class FrameCrossEntropy(FairseqCriterion):
    def forward(self, model: nn.Module, sample: dict[str, Any], reduce: bool = True) -> tuple[Tensor, int, dict]:
        logits, targets = model(**sample["net_input"]).flatten(0, 1).float(), sample["target"].flatten()
        loss = functional.cross_entropy(logits, targets, ignore_index=PADDING, reduction="sum")
        frames = sample["ntokens"]
        log = {"loss": loss.item(), "correct": int((logits.argmax(1) == targets).sum()), "sample_size": frames}
        return loss, frames, log | {"ntokens": frames, "nsentences": sample["nsentences"]}

    @staticmethod
    def reduce_metrics(logging_outputs: list[dict]) -> None:
        # Plain floats: a numpy scalar here would make the checkpoint unloadable under weights_only.
        loss, correct, frames = (
            float(sum(log.get(key, 0) for log in logging_outputs)) for key in ("loss", "correct", "sample_size")
        )
        metrics.log_scalar("loss", loss / frames / math.log(2), frames, round=4)
        metrics.log_scalar("accuracy", correct / frames, frames, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
