"""The flags of train_am.py and adapt_encoder.py.

Recipes check them before any work, so this module imports only the standard library.
"""

import argparse
from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from espresso_ext.acoustic.chunks import add_chunk_options
from espresso_ext.acoustic.objectives import OBJECTIVES, Ctc
from espresso_ext.acoustic.options import CODEBOOK_LOSSES, DistillationOptions, default_distillation_layer
from espresso_ext.runtime import values
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.values import flag, whole_number
from espresso_ext.training.settings import DEFAULT_SIZES, Adaptation, TrainingSettings

SHAPE_OPTIONS = ("am", "hidden_size", "num_layers", "subsampling", "cmvn", "quantizer", "codebooks")
"""With --init, the trained model decides these."""
_MAX_WIDTH, _MAX_LAYERS, _MAX_STRIDE = 16_384, 500, 100
_MAX_EPOCHS, _MAX_FRAMES, _MAX_PROCESSES, _MAX_WEIGHT = 1_000_000, 10**9, 4096, 1e6
_MAX_SEED = 4_000_000_000
"""fairseq adds the epoch to the seed, and numpy takes 32 bits."""
_PARSERS: dict[type, Callable[[str], Any]] = {
    bool: values.boolean,
    int: values.natural,
    float: values.number(0, _MAX_WEIGHT),
    str: str,
}
"""The parser of an objective's option, by the type of its default."""


def add_training_options(parser: argparse.ArgumentParser) -> None:
    """Add all the flags of train_am.py, except --cmd and --device."""
    parser.add_argument(
        "--init", metavar="RECOGNIZER", help="start from this recognizer's network and weights, or from a final.pt's"
    )
    _add_network_options(parser)
    _add_input_options(parser)
    _add_objective_options(parser)
    _add_distillation_options(parser)
    _add_run_options(parser)


def add_adaptation_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags of adapt_encoder.py that shape the training."""
    add, blocks = parser.add_argument_group("the encoder").add_argument, whole_number(1, _MAX_LAYERS)
    add("--encoder", required=True, help="a hub name, or a folder written by transformers")
    add("--layer", type=blocks, required=True, help="the highest block to train, counted from 1")
    add("--adapt-layers", type=blocks, default=4, help="the number of blocks to train")
    add("--encoder-lr", type=_weight, default=2e-4, help="the blocks' peak learning rate")
    add("--span-mask-prob", type=values.share, default=0.2, help="the share of their inputs that is masked, in spans")
    _add_network_options(parser)
    _add_objective_options(parser)
    _add_run_options(parser)
    parser.set_defaults(mask_prob=0.0, epochs=3, criterion=Ctc.name)


def _add_network_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the network").add_argument
    add("--am", choices=DEFAULT_SIZES, default=TrainingSettings.am, help="the kind of network")
    add("--hidden-size", type=whole_number(1, _MAX_WIDTH), help="the width of each layer (tdnn 192, the others 128)")
    add("--num-layers", type=whole_number(1, _MAX_LAYERS), help="the number of layers (lstm 2, the others 3)")
    add(
        "--subsampling",
        type=whole_number(1, _MAX_STRIDE),
        default=1,
        help="the stride of the first convolution over time",
    )
    add("--dropout", type=values.share, default=0.15, help="the dropout after each layer")


def _add_input_options(parser: argparse.ArgumentParser) -> None:
    inputs = parser.add_argument_group("the inputs")
    add = inputs.add_argument
    add("--mask-prob", type=values.share, default=0.3, help="the share of input frames that are masked in training")
    add("--specaugment-config", help="a dict such as \"{'time_mask_N': 2, 'time_mask_T': 10}\"")
    add("--cmvn", action="store_true", help="normalise features to zero mean and unit variance over the training set")
    add("--quantizer", type=Path, help="embed tokens by projecting this quantizer's vectors; best for many codebooks")
    add("--frame-shift", type=values.frame_shift, help="for another tool's inputs: seconds, as 0.08 or 1/75")
    add("--codebook-size", type=values.positive, help="for another tool's tokens; by default the next power of two")
    add("--codebooks", type=Path, help="as --quantizer, for another tool's tokens: a .npy of [codebooks, codes, dim]")
    add("--noise", type=Path, help="cuts such as MUSAN's, to mix into half of the training cuts")
    add_chunk_options(inputs)


def _add_objective_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the objective").add_argument
    add("--criterion", choices=OBJECTIVES, default=TrainingSettings.criterion, help="the objective")
    for name, (criterion, each) in _objective_options().items():
        meaning = f"for {criterion}: {each.metadata['help']} (default: {each.default})".replace("%", "%%")
        add(flag(name), type=_PARSERS[type(each.default)], help=meaning)


def _add_distillation_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("distillation").add_argument
    meanings = {each.name: each.metadata["help"] for each in fields(DistillationOptions)}
    add("--teacher", type=Path, help="tokens of the training set, which a middle layer learns to predict")
    add("--distillation-layer", type=values.positive, help=meanings["distillation_layer"])
    default, scale = TrainingSettings.codebook_loss, TrainingSettings.codebook_loss_scale
    add("--codebook-loss", choices=CODEBOOK_LOSSES, default=default, help=meanings["codebook_loss"])
    add("--codebook-loss-scale", type=_weight, default=scale, help=meanings["codebook_loss_scale"])


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the training run").add_argument
    processes = whole_number(1, _MAX_PROCESSES)
    add("--epochs", type=whole_number(1, _MAX_EPOCHS), default=15, help="the number of passes over the data")
    add("--lr", type=_weight, default=3e-3, help="the peak learning rate")
    add("--max-tokens", type=whole_number(1, _MAX_FRAMES), default=1000, help="input frames in a batch, in all")
    add("--seed", type=whole_number(0, _MAX_SEED), default=0, help="the seed of all random choices")
    add("--autocast", action="store_true", help="train in bf16 where the hardware has it")
    add("--num-workers", type=whole_number(0, _MAX_PROCESSES), default=0, help="processes that prepare the batches")
    add("--num-processes", type=processes, default=1, help="training processes on each node, one for each GPU")
    add("--num-nodes", type=processes, default=1, help="jobs that train together, launched through --cmd")
    add("--update-freq", type=processes, default=1, help="parts of a batch that each process computes in turn")


def settings_from(args: argparse.Namespace) -> TrainingSettings:
    """The settings that the parsed flags give. Flags that do not go together raise an EspressoError."""
    given = {each.name: getattr(args, each.name, each.default) for each in fields(TrainingSettings)}
    if getattr(args, "init", None):
        _refuse_shape_options(args)
    width, layers = DEFAULT_SIZES[args.am]
    given |= {"hidden_size": args.hidden_size or width, "num_layers": args.num_layers or layers}
    if getattr(args, "teacher", None):
        given["distillation_layer"] = args.distillation_layer or default_distillation_layer(args.num_layers or layers)
    elif any(given[each.name] != getattr(TrainingSettings, each.name) for each in fields(DistillationOptions)):
        raise EspressoError(
            "--distillation-layer and the --codebook-loss options need a --teacher.", "Give one, or drop them."
        )
    settings: dict[str, Any] = given | {"objective_options": _chosen_options(args)}
    return TrainingSettings(**settings)


def adaptation_from(args: argparse.Namespace) -> tuple[Adaptation, TrainingSettings]:
    """The settings that the parsed flags of `add_adaptation_options` give."""
    return Adaptation(**{each.name: getattr(args, each.name) for each in fields(Adaptation)}), settings_from(args)


def _refuse_shape_options(args: argparse.Namespace) -> None:
    usual = {"am": TrainingSettings.am, "subsampling": TrainingSettings.subsampling, "cmvn": False}
    if given := [flag(name) for name in SHAPE_OPTIONS if getattr(args, name) != usual.get(name)]:
        raise EspressoError(f"--init gives the network its shape, so {given[0]} would have no effect.", "Drop one.")


def _weight(text: str) -> float:
    values.above_zero(text)
    return values.number(0, _MAX_WEIGHT)(text)


def _objective_options() -> dict[str, tuple[str, Field]]:
    """The options of all the objectives, each with the name of the first objective that has it."""
    options: dict[str, tuple[str, Field]] = {}
    for criterion, objective in OBJECTIVES.items():
        for each in fields(objective.Options):
            options.setdefault(each.name, (criterion, each))
    return options


def _chosen_options(args: argparse.Namespace) -> dict[str, Any]:
    """The non-default options of the chosen objective. Those of other objectives are refused."""
    own, chosen = {each.name: each for each in fields(OBJECTIVES[args.criterion].Options)}, {}
    for name, (criterion, first) in _objective_options().items():
        if getattr(args, name) in (None, own.get(name, first).default):
            continue
        if name not in own:
            raise EspressoError(
                f"{flag(name)} is not an option of {args.criterion}.", f"Drop it, or give --criterion {criterion}."
            )
        chosen[name] = getattr(args, name)
    return chosen
