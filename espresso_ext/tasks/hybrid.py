"""The task `speech_recognition_hybrid`: predicting a pdf for each frame."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Any, Optional

import numpy as np
import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import TASK_REGISTRY, FairseqTask, register_task
from omegaconf import II, MISSING

from espresso_ext.acoustic.augment import SpecAugment
from espresso_ext.acoustic.chunks import Chunking
from espresso_ext.acoustic.cut_inputs import CutInputs
from espresso_ext.acoustic.embedding import tie_to_codebooks
from espresso_ext.acoustic.inputs import read_codebooks
from espresso_ext.acoustic.model import AcousticModel
from espresso_ext.acoustic.networks import Ends
from espresso_ext.acoustic.options import option
from espresso_ext.acoustic.resampling import Resampling
from espresso_ext.acoustic.starting import hold_fixed, load_start
from espresso_ext.acoustic.statistics import read_cmvn, read_prior
from espresso_ext.acoustic.targets import TARGETS, Supervised, check_augmentation
from espresso_ext.compute.backends import has_bf16
from espresso_ext.compute.device import Shrinking
from espresso_ext.data.manifests import read_cuts
from espresso_ext.quantizers import load_quantizer
from espresso_ext.runtime import script
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.expressions import parse_dict
from espresso_ext.runtime.files import read_json
from espresso_ext.runtime.pickles import load_torch
from espresso_ext.tasks.criteria import objective_of
from espresso_ext.tasks.cuts import CutDataset, CutEpochs
from espresso_ext.tasks.datasets import FrameDataset, rows_of
from espresso_ext.tasks.names import unless_taken

logger = logging.getLogger(__name__)
_IGNORED = "accepted for Espresso's command lines, with no effect"


# ruff: noqa: UP045 (fairseq's parser knows only `Optional`)
@dataclass
class HybridConfig(FairseqDataclass):
    data: str = option(MISSING, "a folder with <split>.json, or with stores.json, which names each split's stores")
    num_targets: int = option(3000, "the number of pdfs, for json data; stores record their own")
    feat_in_channels: int = option(1, "the front end's input channels; 0 makes each feature a channel")
    chunk_width: Optional[int] = option(None, "train on one random chunk of each utterance an epoch")
    chunk_left_context: int = option(0, "frames before each chunk")
    chunk_right_context: int = option(0, "frames after each chunk")
    label_delay: int = option(0, "pair the label of frame t with input frame t + delay")
    initial_state_prior_file: Optional[str] = option(None, "a Kaldi vector; by default, stores count their pdfs")
    state_prior_update_interval: Optional[int] = option(None, "update the prior once in this many updates")
    state_prior_update_smoothing: float = option(0.1, "the weight of the mean posterior in the updated prior")
    global_cmvn_stats_path: Optional[str] = option(None, "an .npz file with the features' mean and std")
    specaugment_config: Optional[str] = option(None, "a dict such as {'time_mask_N': 2, 'time_mask_T': 20}")
    loader_config: str = option("{}", "for lhotse cuts, a dict of the data module's options such as {'gap': 0.5}")
    autocast: bool = option(False, "do training's matrix products in bf16, where the hardware has it")
    init_model: Optional[str] = option(None, "a final.pt to take the weights from; give its network's flags too")
    criterion_name: Optional[str] = option(None, "accepted for Espresso's command lines; --criterion decides")
    max_source_positions: int = option(1024, _IGNORED)
    max_target_positions: int = option(1024, _IGNORED)
    upsample_primary: int = option(1, _IGNORED)
    num_batch_buckets: int = option(0, _IGNORED)
    dict: Optional[str] = option(None, _IGNORED)
    non_lang_syms: Optional[str] = option(None, _IGNORED)
    wer_output_filter: Optional[str] = option(None, _IGNORED)
    max_tokens: Optional[int] = II("dataset.max_tokens")
    train_subset: str = II("dataset.train_subset")
    seed: int = II("common.seed")
    criterion: str = II("criterion._name")
    finetune_from_model: Optional[str] = II("checkpoint.finetune_from_model")


@unless_taken(TASK_REGISTRY, register_task, "speech_recognition_hybrid", dataclass=HybridConfig)
class HybridTask(FairseqTask):
    def __init__(self, cfg: HybridConfig, **options: Any) -> None:
        super().__init__(cfg, **options)
        sys.excepthook = _without_traceback
        if cfg.finetune_from_model and "cfg" not in load_torch(Path(cfg.finetune_from_model)):
            raise EspressoError(
                f"{cfg.finetune_from_model} is not a checkpoint of fairseq.",
                "Give a final.pt as --init-model, or to train_am.py as --init.",
            )
        self.folder, self.objective = Path(cfg.data), objective_of(cfg.criterion)
        self._splits: dict[str, Supervised] = {}
        self._shrinking = Shrinking(lambda rows: len(rows) * max(length for _, length in rows))
        self.stores = read_json(self.folder / "stores.json") if (self.folder / "stores.json").exists() else None
        self.chunking = Chunking(cfg.chunk_width, cfg.chunk_left_context, cfg.chunk_right_context, cfg.label_delay)
        self.augment = SpecAugment.parse(cfg.specaugment_config) if cfg.specaugment_config else None
        self.objective.check_training(self.chunking, bool(self.augment and self.augment.time_warp_W))

    def split(self, name: str) -> Supervised:
        if name not in self._splits:
            self._splits[name] = data = self._open_split(name)
            if data.left_out:
                logger.warning("%d in %s lack frames or a target: %s", len(data.left_out), name, some(data.left_out))
        return self._splits[name]

    def _open_split(self, name: str) -> Supervised:
        kind = self.objective.targets
        if self.stores is None:
            return TARGETS[kind].open_json(self.folder / f"{name}.json", self.cfg.num_targets)
        paths = self.stores.get(name, {})
        if not (paths.get("inputs") and paths.get(kind)):
            raise EspressoError(f"{self.folder}/stores.json has no inputs and {kind} for {name}.", "Add them.")
        facts = self.stores.get("frame_shift"), self.stores.get("codebook_size")
        data = TARGETS[kind].open(self.folder / paths["inputs"], self.folder / paths[kind], *facts)
        if name == self.cfg.train_subset and paths.get("teacher"):
            data.add_teacher(self.folder / paths["teacher"])
        if data.inputs.checks_on_read:  # Otherwise each epoch's loader processes would repeat the checks.
            data.inputs.check_values()
        return data

    @cached_property
    def train(self) -> Supervised:
        """The training set. fairseq-validate may be given only the split that it measures, which then stands in."""
        has_train = self.stores is not None or (self.folder / f"{self.cfg.train_subset}.json").exists()
        return self.split(self.cfg.train_subset if has_train else next(iter(self._splits), "valid"))

    @cached_property
    def cmvn(self) -> np.ndarray | None:
        file = self.cfg.global_cmvn_stats_path
        if file and self.train.inputs.spec.codes:
            raise EspressoError("tokens have no mean to remove.", "Drop the CMVN option.")
        return read_cmvn(Path(file), self.train.inputs.width) if file else None

    def ends(self) -> Ends:
        data, codes = self.train, self.train.inputs.spec.codes
        size = codes.codebook_size if codes else 0
        return Ends(data.inputs.width, data.num_pdfs, size, data.ratio, self.cfg.feat_in_channels)

    def initial_prior(self) -> torch.Tensor | None:
        if file := self.cfg.initial_state_prior_file:
            return torch.tensor(read_prior(Path(file), self.train.num_pdfs, "the model"))
        is_counted = self.objective.gives_posteriors and (self.stores or self.cfg.state_prior_update_interval)
        prior = self.train.state_prior() if is_counted else None
        return None if prior is None else torch.tensor(prior).float()

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        self.model = super().build_model(cfg, from_checkpoint)
        self.chunking.check_stride(self.model.encoder.stride)
        self.train.check_stride(self.model.encoder.stride)
        if self.cfg.init_model and not from_checkpoint:
            start = load_start(Path(self.cfg.init_model), self.train, self.objective)
            self.model.encoder.load_state_dict(start.network.state_dict())
            hold_fixed(self.model.encoder, self.objective)
            if start.state_prior is not None and self.model.state_prior is not None:
                # A little new speech lacks many pdfs, whose prior would then be close to 0.
                self.model.state_prior = (self.model.state_prior + torch.tensor(start.state_prior)) / 2
        elif (codebooks := self._codebooks()) is not None:
            tie_to_codebooks(self.model.encoder.embedding, codebooks, Resampling.of(self.train.spec))
        return self.model

    def _codebooks(self) -> torch.Tensor | None:
        """The centred vectors that the tokens stand for, if their embeddings are to be tied to them."""
        stores = self.stores or {}
        if stores.get("quantizer"):
            return load_quantizer(self.folder / stores["quantizer"]).centred_codebooks()
        if stores.get("codebooks"):
            vectors = torch.tensor(read_codebooks(self.folder / stores["codebooks"], self.train.spec))
            return vectors - vectors.mean(1, keepdim=True)
        return None

    def load_dataset(self, split: str, **options: Any) -> None:
        data, training = self.split(split), split == self.cfg.train_subset
        if not training:
            self.train.check_same_kind(data)
        noise = training and self.stores and self.stores[split].get("noise")
        check_augmentation(data, self.chunking, bool(noise))
        if isinstance(data.inputs, CutInputs):
            loader_options = parse_dict(self.cfg.loader_config, "--loader-config")
            noise_cuts = read_cuts(self.folder / noise) if noise else None
            self.datasets[split] = CutDataset(data, loader_options, training, self.cmvn, noise_cuts)
        else:
            chunking = self.chunking if training else replace(self.chunking, chunk_width=None)
            max_frames = self.cfg.max_tokens or sys.maxsize
            self.datasets[split] = FrameDataset(data, max_frames, chunking, self.cmvn, self.cfg.seed)

    def get_batch_iterator(self, dataset: Any, **options: Any) -> Any:
        if not isinstance(dataset, CutDataset):
            return super().get_batch_iterator(dataset, **options)
        if not options.get("max_tokens"):
            raise EspressoError("cuts are batched by their duration.", "Give --max-tokens, in frames.")
        ranks = {"rank": options.get("shard_id", 0), "world_size": options.get("num_shards", 1)}
        loader = dataset.loader(
            options["max_tokens"], seed=self.cfg.seed, num_workers=options.get("num_workers", 0), **ranks
        )
        return CutEpochs(dataset, loader, options.get("epoch", 1))

    def train_step(
        self,
        sample: dict[str, Any],
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> Any:
        """fairseq skips a batch that runs out of memory. We compute it in parts and add up their gradients."""
        step, weights = super().train_step, list(optimizer.params)

        def attempt(part: dict[str, Any]) -> Any:
            before = [each.grad if each.grad is None else each.grad.clone() for each in weights if each.is_cuda]
            try:
                return step(part, model, criterion, optimizer, update_num, ignore_grad)
            except torch.OutOfMemoryError:
                for each, grad in zip(weights, before, strict=False):
                    each.grad = grad
                raise

        return self._in_parts(attempt, sample)

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
        step = super().valid_step
        return self._in_parts(lambda part: step(part, model, criterion), sample)

    def _in_parts(self, step: Callable[[dict[str, Any]], Any], sample: dict[str, Any]) -> Any:
        """Run `step` on the whole batch or, once the GPU's memory has run out, on parts of it."""

        def run(rows: list[tuple[int, int]]) -> Any:
            is_whole = len(rows) == sample["nsentences"]
            return step(sample if is_whole else rows_of(sample, [row for row, _ in rows]))

        losses, sizes, logs = zip(*self._shrinking(run, list(enumerate(sample["lengths"]))), strict=True)
        return sum(losses), sum(sizes), {name: sum(log[name] for log in logs) for name in logs[0]}

    def precision(self, model: Any) -> torch.autocast:
        """Validation is in fp32, as decoding is."""
        device = next(model.parameters()).device
        return torch.autocast(device.type, torch.bfloat16, self.cfg.autocast and model.training and has_bf16(device))

    def updates_prior(self, update: int) -> bool:
        interval = self.cfg.state_prior_update_interval
        return bool(interval) and update % interval == 0

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        super().optimizer_step(optimizer, model, update_num)
        if self.updates_prior(update_num + 1):
            self.model.update_prior(self.cfg.state_prior_update_smoothing)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint needs in order to be decoded without its data folder."""
        data = self.train
        model = AcousticModel(self.model.encoder, None, data.spec, data.tree, self.objective, self.chunking, self.cmvn)
        return {"espresso_ext": model.header()}

    @property
    def target_dictionary(self) -> None:
        return None


def _without_traceback(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """Print our errors as messages. fairseq's commands would print them as tracebacks."""
    if not script.report(error):
        sys.__excepthook__(kind, error, traceback)
