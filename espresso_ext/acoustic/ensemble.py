"""The acoustic scores that a decoder takes, from one model or from several."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from more_itertools import constrained_batches
from torch import Tensor

from espresso_ext.acoustic.model import AcousticModel, as_input, load_model
from espresso_ext.acoustic.networks.base import Compiled
from espresso_ext.acoustic.statistics import PRIOR_FLOOR, floored, read_prior
from espresso_ext.compute.backends import has_bf16, plain_ops
from espresso_ext.compute.device import Shrinking
from espresso_ext.compute.threads import parallel_map
from espresso_ext.compute.torch_ops import TorchOps
from espresso_ext.runtime.errors import EspressoError, some, warn
from espresso_ext.stores.spec import FrameSpec

Named = tuple[str, np.ndarray]
_CPU_BATCH_FRAMES, _GPU_BATCH_FRAMES = 12_000, 65_536
_GPU_BATCH_VALUES = 1 << 26
"""A GPU batch gives at most this many scores, which is 256 MB."""


@dataclass(frozen=True)
class Ensemble:
    """Averages its members' posteriors or, without `log_softmax`, their outputs. Then it subtracts the log prior."""

    files: list[Path]
    models: list[AcousticModel]
    log_softmax: bool
    prior: np.ndarray | None

    @classmethod
    def load(cls, files: list[Path], inputs: FrameSpec | None, **options: Any) -> "Ensemble":
        """The prior is the mean of the members' priors. Their objective decides whether there is a softmax."""
        first, *others = models = [load_model(file, inputs, **options) for file in files]
        for file, model in zip(files[1:], others, strict=True):
            if _describe_outputs(model) != _describe_outputs(first):
                raise EspressoError(
                    f"{files[0]} gives {_describe_outputs(first)}, but {file} gives {_describe_outputs(model)}.",
                    "Give models with the same tree, frame rate and objective.",
                )
            if model.tree and first.tree and model.tree != first.tree:
                raise EspressoError(
                    f"{files[0]} and {file} have different trees.", "Train them on the same alignments."
                )
        priors = [model.state_prior for model in models if model.state_prior is not None]
        if 0 < len(priors) < len(models):
            raise EspressoError(
                f"only {len(priors)} of {some(map(str, files))} have a state prior.",
                "Give models that were trained with one criterion.",
            )
        total = np.sum(priors, 0, np.float64)
        return cls(files, models, first.objective.gives_posteriors, total / total.sum() if priors else None)

    def check_inputs(self, spec: FrameSpec, holder: object) -> None:
        for file, model in zip(self.files, self.models, strict=True):
            model.chunking.check_stride(model.network.stride)
            if not (model.spec.is_foreign and model.spec == replace(spec, frame_shift=model.spec.frame_shift)):
                model.spec.check(spec, f"{file} was trained on", holder)

    def with_prior(self, file: Path | None, floor: float = PRIOR_FLOOR) -> "Ensemble":
        """A copy with a floored prior. The prior comes from `file`, if one is given."""
        prior = read_prior(file, self.models[0].num_pdfs, self.files[0]) if file else self.prior
        return replace(self, prior=None if prior is None else floored(prior, floor))

    def scores(self, utterances: Iterable[Named], device: torch.device, *args: Any, **options: Any) -> Iterator[Named]:
        """Compile the models, and run them once. The other arguments are those of `compiled`."""
        return self.compiled(device, *args, **options)(utterances)

    def compiled(
        self,
        device: torch.device,
        precision: str = "fp32",
        max_tokens: int | None = None,
        batch_size: int | None = None,
    ) -> Callable[[Iterable[Named]], Iterator[Named]]:
        """A function that gives a matrix for each utterance, in order and as soon as it is ready.

        On a processor, each core takes whole batches. On a GPU, one thread sends a large batch and copies its scores
        back in one piece, while the calling thread reads the next batch and consumes the last one.
        """
        if device.type == "cpu" and (precision == "fp16" or (precision == "bf16" and not has_bf16(device))):
            warn(f"this processor is slow in {precision}, so fp32 is used.")
            precision = "fp32"
        ops = plain_ops(device, precision)
        members = [(model, model.network.compiled(ops)) for model in self.models]
        prior = np.ones(1) if self.prior is None else self.prior
        if self.log_softmax:  # `_combine` sums the posteriors, and this makes the sum their mean.
            prior = prior * len(members)
        offset = torch.tensor(np.log(prior), dtype=torch.float32, device=device)

        @torch.inference_mode()
        def score(batch: Sequence[Named]) -> list[Named]:
            logits = [_logits(model, run, [frames for _, frames in batch]) for model, run in members]
            scores = self._combine([torch.cat(each) for each in logits]).sub_(offset).cpu().numpy()
            matrices = np.split(scores, np.cumsum([len(each) for each in logits[0]])[:-1])
            return [(key, matrix) for (key, _), matrix in zip(batch, matrices, strict=True)]

        frames = min(max_tokens or sys.maxsize, self._batch_frames(ops))
        fitting = partial(Shrinking(lambda batch: sum(len(frames) for _, frames in batch)), score)

        def score_all(utterances: Iterable[Named]) -> Iterator[Named]:
            batches = constrained_batches(utterances, frames, batch_size, lambda each: len(each[1]), strict=False)
            for parts in parallel_map(fitting, batches, device):
                yield from chain.from_iterable(parts)

        return score_all

    def _batch_frames(self, ops: TorchOps) -> int:
        """The input frames in a batch. A processor's batches stay in its cache, and a GPU's hide its launches."""
        networks = [model.network for model in self.models]
        if ops.device.type == "cpu":
            frames = min(_CPU_BATCH_FRAMES, ops.batch_frames * max(network.SORTED_BATCHES for network in networks))
        else:
            values_per_frame = sum(each.ends.num_pdfs * each.upsample / each.stride for each in networks)
            frames = min(_GPU_BATCH_FRAMES, int(_GPU_BATCH_VALUES / values_per_frame))
        return int(frames * resampling.step) if (resampling := self.models[0].resampling) else frames

    def _combine(self, logits: list[Tensor]) -> Tensor:
        """The log of the sum of the members' posteriors or, without a softmax, the mean of their outputs."""
        if not self.log_softmax:
            return logits[0] if len(logits) == 1 else torch.stack(logits).mean(0)
        return logits[0].log_softmax(1) if len(logits) == 1 else torch.stack(logits).log_softmax(2).logsumexp(0)


def _describe_outputs(model: AcousticModel) -> str:
    rate = model.network.output_lengths(torch.tensor([1001])).item() / 1001
    return f"{model.num_pdfs} pdfs at {rate:.4g} rows a frame, by {model.objective.title}"


def _logits(model: AcousticModel, run: Compiled, utterances: list[np.ndarray]) -> list[Tensor]:
    chunking, width = model.chunking, model.chunking.chunk_width
    if resampling := model.resampling:
        utterances = [resampling(codes) for codes in utterances]
    if not width:
        return run([as_input(chunking.whole(frames), model.cmvn) for frames in utterances])
    chunks = [[chunking.chunk(frames, start) for start in range(0, len(frames), width)] for frames in utterances]
    outputs = iter(run([as_input(chunk, model.cmvn) for chunk in chain.from_iterable(chunks)]))
    counts = model.network.output_lengths(torch.tensor([len(frames) for frames in utterances])).tolist()
    kept = chunking.output_rows(model.network)
    return [torch.cat([next(outputs)[kept] for _ in each])[:count] for each, count in zip(chunks, counts, strict=True)]
