"""The variables at the top of a run.sh, parsed and checked."""

import argparse
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any

from espresso_ext.acoustic.objectives import OBJECTIVES
from espresso_ext.lm.word_lists import language_code
from espresso_ext.quantizers.kinds import MAX_DURATION_PENALTY
from espresso_ext.recipe.defaults import with_defaults
from espresso_ext.recipe.init import with_recognizer
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.values import (
    ESPEAK,
    Layers,
    Normalization,
    above_zero,
    boolean,
    device_name,
    flag,
    is_hub_name,
    is_neural_lm,
    is_pattern,
    layers,
    natural,
    normalization,
    number,
    one_of,
    positive,
    whole_number,
)

DEFAULT_BEAM, DEFAULT_XENT = 15.0, 0.1
NO_LM = "none"
GMM_SIZES = ("chain_leaves", "gaussians", "hours", "leaves", "mono_hours", "sample_rate", "tri_hours")
_HAVE_CORPUS_DEFAULTS = (*GMM_SIZES, "quantizer_hours", "max_words", "max_ngrams", "eval_sets")
"""If one of these is empty, it takes the recipe's `default_<name>`. A folder's name holds only other values."""
_MAX_JOBS, _MAX_XENT = 100_000, 1000
_CORPORA = ("corpus_dir", "untranscribed")
_FILES = (*_CORPORA, "align_with", "lexicon", "lm", "lm_text", "mix", "rescore_lm", "musan_dir", "equivalents")


class OptionError(EspressoError):
    """A recipe's option has a bad value, or does not go with another."""


def _option(parse: Callable[[str], Any], default: Any = None) -> Any:
    """A variable that is empty, or that the recipe does not have, takes the default."""
    return field(default=default, metadata={"parse": parse})


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(dict.fromkeys(map(positive, text.split(","))))


def _layers(text: str) -> tuple[Layers, ...]:
    return tuple(dict.fromkeys(layers(each) if "+" in each else positive(each) for each in text.split(",")))


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text.split(",")))


def _eval_sets(text: str) -> tuple[str, ...]:
    """dev and test, and then the further test sets."""
    names = text.split(",")
    if not {"dev", "test"} <= set(names):
        raise ValueError("it must hold dev and test, as in dev,test,noisy")
    if bad := [name for name in names if not re.fullmatch(r"(?!train|all$)\w[\w.-]*", name)]:
        raise ValueError(f"{bad[0]!r} cannot be the name of a test set in data/")
    return tuple(dict.fromkeys(["dev", "test", *names]))


def _words(text: str) -> tuple[str, ...]:
    """Split options as a shell would, so that a quoted value stays whole. Nothing in them is run."""
    return tuple(shlex.split(text))


def _unless_none(text: str) -> str:
    """The word `none` turns off a file that a recipe has by default."""
    return "" if text == "none" else text


def _pattern(text: str) -> str:
    return re.compile(text).pattern


@dataclass(frozen=True)
class RecipeOptions:
    """egs/TEMPLATE/run.sh says what each option means."""

    script: str
    given: tuple[tuple[str, str], ...]
    """The names and values on the command line, in order. Those of the user's own variables are here too."""
    changed: Mapping[str, str]
    """The options whose values are neither empty nor the corpus's defaults, as they were written."""

    stage: int = _option(natural, 0)
    stop_stage: int = _option(natural, 8)
    dry_run: bool = _option(boolean, False)
    work_dir: Path = _option(Path, Path())
    nj: int = _option(whole_number(1, _MAX_JOBS), min(os.cpu_count() or 1, 8))
    cmd: str = _option(str, "run.py")
    gpu_cmd: str = _option(str, "")
    device: str = _option(device_name, "auto")

    corpus_dir: str = _option(str, "")
    eval_sets: tuple[str, ...] = _option(_eval_sets, ("dev", "test"))
    normalize: Normalization = _option(normalization, True)
    skip_bad: bool = _option(boolean, False)
    no_text: bool = _option(boolean, False)
    speaker_pattern: str = _option(_pattern, "")
    tier: str = _option(str, "")
    align_with: str = _option(str, "")
    import_options: tuple[str, ...] = _option(_words, ())
    speed_perturb: bool = _option(boolean, False)
    untranscribed: str = _option(_unless_none, "")

    language: str = _option(language_code, "")
    defaults_by_language: bool = _option(boolean, False)
    """This is no option. The template sets it, so that its empty options take the values in defaults.py."""
    corpus_lexicon: str = _option(str, "")
    corpus_lm: str = _option(str, "")
    """These two are no options. A recipe sets them before `plan` if its corpus comes with a lexicon or an LM."""
    lexicon: str = _option(str, "")
    guess_pronunciations: bool = _option(boolean, True)
    lm: str = _option(str, "")
    lm_text: str = _option(str, "")
    mix: str = _option(_unless_none, "")
    max_words: int | None = _option(positive)
    max_ngrams: int | None = _option(positive)
    rescore_lm: str = _option(_unless_none, "")
    beam: float = _option(above_zero, DEFAULT_BEAM)

    hours: float | None = _option(above_zero)
    sample_rate: int = _option(whole_number(4000, 192_000), 16000)
    leaves: int | None = _option(whole_number(1, 1_000_000))
    gaussians: int | None = _option(whole_number(1, 10_000_000))
    chain_leaves: int | None = _option(whole_number(1, 1_000_000))
    mono_hours: float | None = _option(above_zero)
    tri_hours: float | None = _option(above_zero)
    quantizer_hours: float | None = _option(above_zero)
    min_count: int | None = _option(positive)
    am_size: tuple[str, ...] = _option(_words, ())

    encoder: str = _option(str, "")
    layer: tuple[Layers, ...] = _option(_layers, ())
    precision: str = _option(one_of("auto", "fp32", "bf16", "int8"), "auto")
    adapt_layers: int = _option(natural, 0)
    adapt_options: tuple[str, ...] = _option(_words, ())
    quantizer: tuple[str, ...] = _option(_names, ())
    default_quantizer: str = _option(str, "kmeans")
    num_codebooks: tuple[int, ...] = _option(_numbers, ())
    codebook_size: tuple[int, ...] = _option(_numbers, ())
    default_codebook_size: tuple[int, ...] = _option(_numbers, (500,))
    layout: str = _option(one_of("residual", "product"), "residual")
    duration_penalty: float = _option(number(0, MAX_DURATION_PENALTY), 0.0)

    init: str = _option(_unless_none, "")
    """After `parse`, it is the recognizer's own folder."""
    am: str = _option(str, "tdnn")
    criterion: str | None = _option(one_of(*OBJECTIVES))
    xent: float | None = _option(number(0, _MAX_XENT))
    seed: int = _option(natural, 0)
    am_options: tuple[str, ...] = _option(_words, ())
    distill: bool = _option(boolean, False)
    musan_dir: str = _option(str, "")

    score_gmm: bool | None = _option(boolean)
    score_encoder: bool = _option(boolean, True)
    rules: str = _option(str, "")
    equivalents: str = _option(_unless_none, "")
    group_by: str = _option(str, "")
    report: bool = _option(boolean, True)
    measure_only: bool = _option(boolean, False)
    max_bit_rate: int | None = _option(positive)
    finalists: int = _option(positive, 4)

    @classmethod
    def parse(cls, script: str, variables: Mapping[str, str], given: list[tuple[str, str]]) -> "RecipeOptions":
        def value_of(option: Field, name: str, default: Any) -> Any:
            try:
                return option.metadata["parse"](variables[name]) if variables.get(name) else default
            except (argparse.ArgumentTypeError, ValueError, re.error) as error:
                raise OptionError(f"{flag(name)} {variables[name]!r}: {error}.") from None

        if variables.get("conditions") == "_other":  # An older copy of LibriSpeech's recipe would fail in stage 8.
            raise OptionError("`conditions` is gone. Run `espresso-ext new` again: its recipe has --eval-sets instead.")
        options = {each.name: each for each in fields(cls) if each.metadata}
        if value_of(options["init"], "init", ""):
            variables = with_recognizer(variables, dict(given))
        variables = with_defaults(variables, value_of(options["language"], "language", ""))
        defaults = {name: each.default for name, each in options.items()}
        defaults |= {name: value_of(options[name], f"default_{name}", defaults[name]) for name in _HAVE_CORPUS_DEFAULTS}
        values = {name: value_of(each, name, defaults[name]) for name, each in options.items()}
        changed = {name: variables[name] for name in values if values[name] != defaults[name]}
        return cls(script, tuple(given), changed, **values)

    def is_given(self, name: str) -> bool:
        """Whether the command line sets this variable. No folder and no result may depend on that."""
        return name in dict(self.given)

    def runs(self, *stages: int) -> bool:
        """Whether any of these stages lies between --stage and --stop-stage."""
        return any(self.stage <= each <= self.stop_stage for each in stages)

    @property
    def has_text(self) -> bool:
        """Whether train has transcripts. Before stage 1 has made it, it has them unless --no-text is set."""
        train = self.work_dir / "data/train"
        return (train / "text").exists() if train.is_dir() else not self.no_text

    @property
    def adapts(self) -> bool:
        """Whether the encoder's top blocks are trained. A recipe's own default does not apply to fbank."""
        has_blocks = self.encoder != "fbank" or self.is_given("adapt_layers")
        return bool(self.adapt_layers) and self.has_text and has_blocks

    @property
    def lm_sizes(self) -> dict[str, int]:
        """The limits on the LM's size. They do not apply to --lm or --lm-text."""
        limits = {} if self.lm or self.lm_text else {"max_words": self.max_words, "max_ngrams": self.max_ngrams}
        return {name: value for name, value in limits.items() if value}

    def check(self) -> None:
        """Refuse options that contradict each other, and files that are missing."""
        if self.stage > self.stop_stage:
            raise OptionError(f"--stage {self.stage} comes after --stop-stage {self.stop_stage}.")
        if self.lm == NO_LM and (
            self.lm_text or self.mix or (self.rescore_lm and not is_neural_lm(Path(self.rescore_lm)))
        ):
            raise OptionError("--lm none leaves no LM for --lm-text, --mix or an ARPA --rescore-lm to work on.")
        if self.lm and self.lm_text:
            raise OptionError("--lm is a finished language model, so --lm-text cannot add to it. Give one of them.")
        if (self.lm or self.lm_text) and (self.mix or self.changed.keys() & {"max_words", "max_ngrams"}):
            raise OptionError(
                "--lm and --lm-text do not go with --mix, --max-words or --max-ngrams. "
                "Put all the texts and ARPA files in one folder, and give it as --mix."
            )
        if not self.has_text and (self.untranscribed or self.init or self.is_given("adapt_layers")):
            raise OptionError("--adapt-layers, --init and --untranscribed need a corpus that has transcripts.")
        if self.adapts and (len(self.layer) > 1 or self.encoder == "fbank"):
            raise OptionError("--adapt-layers cannot adapt fbank, or go with a list in --layer. Give --adapt-layers 0.")
        if self.is_given("adapt_options") and self.adapt_options and not self.adapts:
            raise OptionError("--adapt-options has no effect without --adapt-layers, such as --adapt-layers 4.")
        if self.align_with and self.no_text:
            raise OptionError("--align-with needs the transcripts, which --no-text leaves out. Give one of them.")
        for name in _FILES:
            if len({value for each, value in self.given if each == name}) > 1:
                raise OptionError(f"{flag(name)} is given twice, and takes only one path.")
            path, is_needed = getattr(self, name), name not in ("corpus_dir", "align_with") or self.runs(1)
            is_a_name = (name == "rescore_lm" and is_neural_lm(Path(path))) or (name, path) == ("lexicon", ESPEAK)
            is_a_name |= name == "align_with" and is_hub_name(path)
            names_shards = name in _CORPORA and is_pattern(path)  # The importer checks what a pattern matches.
            is_no_file = name == "lm" and path == NO_LM
            if path and is_needed and not (is_no_file or is_a_name or names_shards or Path(path).exists()):
                raise OptionError(f"{flag(name)} {path} is missing.")
        looks_like_a_path = self.encoder.startswith((".", "/")) or self.encoder.endswith(".pt")
        if looks_like_a_path and self.runs(3) and not Path(self.encoder).exists():
            raise OptionError(f"--encoder {self.encoder} is missing.")
        if not self.layer:
            raise OptionError(
                f"--encoder {self.encoder} has no default layer. Give --layer: one about three quarters of the "
                "way up is usually good, and a list such as 6,8,10 compares them."
            )
