"""The options that a recipe gives to train_am.py and adapt_encoder.py, each of them once."""

import argparse
import math
from collections.abc import Callable, Iterable
from typing import NoReturn

from espresso_ext.recipe.folders import Experiment
from espresso_ext.recipe.options import DEFAULT_XENT, OptionError
from espresso_ext.runtime.values import flag, layers_of
from espresso_ext.training.options import (
    SHAPE_OPTIONS,
    adaptation_from,
    add_adaptation_options,
    add_training_options,
    settings_from,
)

Flags = dict[str, list[str]]
"""Each option with its values. A later source replaces an earlier one's."""

_STUDENT = "--cmvn --subsampling 2 --num-layers 5 --mask-prob 0.15 --autocast"
_INIT_RATE = "5e-4"


class _TrainingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{self.description}: {message}. `steps/{self.prog} --help` lists the options.")


def _parser(script: str, options: str, add_options: Callable[[argparse.ArgumentParser], None]) -> _TrainingParser:
    add_options(parser := _TrainingParser(script, description=options, allow_abbrev=False, add_help=False))
    for name in ("--cmd", "--device"):
        parser.add_argument(name)
    return parser


def adaptation_flags(experiment: Experiment) -> list[str]:
    options = experiment.options
    flags: Flags = {"--encoder": [options.encoder], "--layer": [str(layers_of(experiment.choice.layer)[-1])]}
    flags |= {"--adapt-layers": [str(options.adapt_layers)], **_by_option(experiment.sizes.adapt_size)}
    if options.speed_perturb:
        flags["--epochs"] = [str(math.ceil(int(flags["--epochs"][0]) / 3))]
    own = _by_option(options.adapt_options, "--adapt-options")
    if fixed := own.keys() & {"--encoder", "--layer", "--adapt-layers", "--criterion"}:
        raise OptionError(f"--adapt-options cannot hold {min(fixed)}, which the recipe decides.")
    words = _joined(flags | own)
    adaptation_from(_parser("adapt_encoder.py", "--adapt-options", add_adaptation_options).parse_args(words))
    return words


def training_flags(experiment: Experiment) -> list[str]:
    """The corpus's sizes come first, then what a variant changes, and last the user's --am-options."""
    options, choice = experiment.options, experiment.choice
    parser = _parser("train_am.py", "--am or --am-options", add_training_options)
    flags: Flags = {"--am": [options.am], "--criterion": [experiment.sizes.criterion], "--seed": [str(options.seed)]}
    if experiment.xent is not None:
        flags["--xent"] = [f"{experiment.xent:g}"]
    elif options.xent not in (None, DEFAULT_XENT):
        raise OptionError("--xent is for LF-MMI: add --criterion lattice_free_mmi.")
    flags |= _by_option(experiment.sizes.am_size)
    schedule = parser.parse_args(_joined(flags))
    epochs = schedule.epochs
    if experiment.is_student:
        # A student stays small on any corpus. It takes a third more epochs, and fbank has twice the frames a second.
        flags.pop("--hidden-size", None)
        flags |= _by_option(_STUDENT.split()) | {"--max-tokens": [str(2 * schedule.max_tokens)]}
        epochs = round(epochs * 4 / 3)
        if options.distill:
            flags["--teacher"] = [str(experiment.tokens / experiment.train_set)]
    elif not choice.is_continuous:
        if choice.num_codebooks * choice.num_streams > 1:
            flags["--quantizer"] = [str(experiment.quant)]
        if options.encoder == "fbank" and experiment.needs_numerators:
            flags["--subsampling"] = ["2"]
    elif experiment.is_ctc:
        flags["--cmvn"] = []
    if options.speed_perturb:  # An epoch then has three times the speech.
        epochs = math.ceil(epochs / 2)
    if epochs != schedule.epochs:
        flags["--epochs"] = [str(epochs)]
    if experiment.cuts:
        flags["--num-workers"] = [str(options.nj - 1)]
        if options.musan_dir:
            flags["--noise"] = [str(experiment.cuts / "cuts_musan.jsonl.gz")]
    if options.init:
        flags = {name: values for name, values in flags.items() if name not in map(flag, SHAPE_OPTIONS)}
        flags |= {"--init": [options.init], "--lr": [_INIT_RATE]}

    words = _joined(flags | _by_option(options.am_options))
    settings_from(parser.parse_args(words))
    return words


def _by_option(words: Iterable[str], source: str = "--am-options") -> Flags:
    flags: Flags = {}
    values: list[str] | None = None
    for word in words:
        if word.startswith("--"):
            name, *values = word.split("=", 1)
            flags[name.replace("_", "-")] = values
        elif values is None:
            raise OptionError(f"{source} starts with {word!r}, which is not an option.")
        else:
            values.append(word)
    return flags


def _joined(flags: Flags) -> list[str]:
    return [word for name, values in flags.items() for word in (name, *values)]
