"""The data module's options, which have icefall's names and defaults."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from espresso_ext.runtime import values
from espresso_ext.runtime.errors import EspressoError, reading, some

Self = TypeVar("Self", bound="LoaderOptions")


def flag(default: Any, parse: Callable[[str], Any], meaning: str) -> Any:
    """A field that is also a command-line option."""
    return field(default=default, metadata={"type": parse, "help": meaning})


@dataclass(frozen=True)
class LoaderOptions:
    feature_dir: Path = flag(Path("data/cuts"), Path, "the folder of the manifests")
    max_duration: float = flag(500.0, values.above_zero, "seconds of audio in a batch; a longer cut is a batch")
    bucketing_sampler: bool = flag(False, values.boolean, "put cuts of similar duration in a batch")
    num_buckets: int = flag(30, values.whole_number(1, 100_000), "the number of duration buckets")
    concatenate_cuts: bool = flag(
        True, values.boolean, "join short cuts in train and dev, so that there is less padding"
    )
    duration_factor: float = flag(
        1.0, values.above_zero, "the limit on joined cuts, as a multiple of the batch's longest cut"
    )
    gap: float = flag(1.0, values.number(0, 3600), "seconds between joined cuts")
    on_the_fly_feats: bool = flag(False, values.boolean, "compute fbank from the audio, and use no stored features")
    shuffle: bool = flag(True, values.boolean, "give each epoch of training a new order")
    return_cuts: bool = flag(True, values.boolean, "add batch['supervisions']['cut']")
    num_workers: int = flag(4, values.whole_number(0, 1024), "the number of loader processes")
    num_workers_inner: int = flag(
        16, values.whole_number(0, 1024), "threads in each process that read audio or features"
    )
    context_window: float = flag(
        0.0, values.finite, "seconds to which a training cut is widened with the audio around it"
    )
    context_direction: str = flag(
        "center", values.one_of("left", "right", "center", "random"), "the side on which a cut is widened"
    )
    use_context_for_test: bool = flag(False, values.boolean, "widen the dev and test cuts too")
    small_dev: bool = flag(False, values.boolean, "take only the first 1,000 dev cuts")
    enable_musan: bool | None = flag(
        None, values.boolean, "mix noise into training; by default, if its manifest is there"
    )
    enable_spec_aug: bool = flag(True, values.boolean, "apply SpecAugment in training")
    spec_aug_time_warp_factor: int | None = flag(
        None, values.whole_number(-1, 100_000), "the time warp in frames: 80, or 0 (none) with frame targets"
    )
    seed: int = field(default=0, metadata={"type": values.natural})
    """This has no flag, since a training script has its own."""

    @classmethod
    def add_arguments(cls, parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group("data options")
        for each in fields(cls):
            if "help" in each.metadata:
                group.add_argument(f"--{each.name.replace('_', '-')}", default=each.default, **each.metadata)

    @classmethod
    def of(cls: type[Self], args: argparse.Namespace | None, given: Mapping[str, Any]) -> Self:
        """The options in `args`, overridden by those in `given`. `args` may hold a script's other options too."""
        parsers = {each.name: each.metadata["type"] for each in fields(cls)}
        if unknown := [name for name in given if name not in parsers]:
            raise EspressoError(f"the data module has no option {some(unknown)}.", f"It has {', '.join(parsers)}.")
        parsed = {}
        for name, value in (vars(args or argparse.Namespace()) | dict(given)).items():
            if name in parsers and value is not None:
                with reading(f"the data module's {name}", "Correct it."):
                    parsed[name] = parsers[name](str(value))
        return cls(**parsed)
