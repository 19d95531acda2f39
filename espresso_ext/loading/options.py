"""The data module's options, which have icefall's names and defaults."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from espresso_ext.runtime import values
from espresso_ext.runtime.errors import EspressoError, some

Self = TypeVar("Self", bound="LoaderOptions")


def flag(default: Any, parse: Callable[[str], Any], meaning: str) -> Any:
    return field(default=default, metadata={"type": parse, "help": meaning})


@dataclass(frozen=True)
class LoaderOptions:
    feature_dir: Path = flag(Path("data/cuts"), Path, "where the manifests are")
    max_duration: float = flag(500.0, values.above_zero, "seconds of audio in a batch; a longer cut goes alone")
    bucketing_sampler: bool = flag(False, values.boolean, "batch cuts of like duration")
    num_buckets: int = flag(30, values.positive, "of the bucketing sampler")
    concatenate_cuts: bool = flag(
        True, values.boolean, "join short cuts in train and dev, so that there is less padding"
    )
    duration_factor: float = flag(1.0, values.above_zero, "joined cuts last up to this times the batch's longest")
    gap: float = flag(1.0, values.from_zero, "seconds between joined cuts")
    on_the_fly_feats: bool = flag(False, values.boolean, "compute fbank from the audio, and use no stored features")
    shuffle: bool = flag(True, values.boolean, "give each epoch of training a new order")
    return_cuts: bool = flag(True, values.boolean, "add batch['supervisions']['cut']")
    num_workers: int = flag(4, values.natural, "loader processes")
    num_workers_inner: int = flag(16, values.natural, "threads in each of them that read audio or features")
    context_window: float = flag(0.0, float, "seconds to which a training cut is widened with the audio around it")
    context_direction: str = flag("center", values.one_of("left", "right", "center", "random"), "where it is widened")
    use_context_for_test: bool = flag(False, values.boolean, "widen the dev and test cuts too")
    small_dev: bool = flag(False, values.boolean, "take only the first 1,000 dev cuts")
    enable_musan: bool | None = flag(
        None, values.boolean, "mix noise into training; by default, if its manifest is there"
    )
    enable_spec_aug: bool = flag(True, values.boolean, "apply SpecAugment in training")
    spec_aug_time_warp_factor: int | None = flag(None, int, "in frames; 80, or with frame targets 0, which is none")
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
        """`args` may hold a script's other options too."""
        parsers = {each.name: each.metadata["type"] for each in fields(cls)}
        if unknown := [name for name in given if name not in parsers]:
            raise EspressoError(f"the data module has no option {some(unknown)}.", f"It has {', '.join(parsers)}.")
        values = {}
        for name, value in (vars(args or argparse.Namespace()) | dict(given)).items():
            try:
                if name in parsers and value is not None:
                    values[name] = parsers[name](str(value))
            except (ValueError, argparse.ArgumentTypeError) as error:
                raise EspressoError(f"the data module's {name}: {error}.", "Correct it.") from None
        return cls(**values)
