"""The table of quantizer kinds. A new quantizer is one module and one entry in `KINDS`.

A recipe's dry run imports this module before anything is installed, so it needs only the standard library.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.values import flag

MAX_CODEBOOKS = 32
MAX_CODEBOOK_SIZE = 1 << 16
"""Token stores hold 16-bit codes."""
DEFAULT_BEAM, MAX_BEAM = 8, 256
MAX_DURATION_PENALTY = 1000


@dataclass(frozen=True)
class Option:
    """A training option of one kind: a flag of steps/train_quantizer.py, and a keyword of `fit_quantizer`."""

    help: str
    type: Callable[[Any], Any] = str
    """str, int, float or Path. A file's contents are recorded as an input of the step."""
    choices: tuple[str, ...] | None = None
    limits: tuple[float, float] = (1, 1 << 31)
    """The lowest and the highest value of a number."""
    default: Any = None
    """None if training derives the value from the data."""


@dataclass(frozen=True)
class Kind:
    class_path: str
    """`module:Class`. The class is imported only when it is needed, because it loads torch."""
    description: str
    num_codebooks: int
    """The default number of codes for each frame."""
    codebook_size: int
    """The default number of codes in each codebook."""
    options: Mapping[str, Option] = field(default_factory=dict)
    max_codebooks: int = MAX_CODEBOOKS
    max_codes: int = MAX_CODEBOOKS * MAX_CODEBOOK_SIZE
    """The limit on the codes of all codebooks together."""
    has_beam: bool = False
    """Whether encoding is a beam search, whose width the user can set."""
    has_duration_penalty: bool = False
    """Whether its class implements `_costs`, so that with one codebook it can take a duration penalty."""
    reports_progress: bool = False
    """Whether training writes the finished share, from 0 to 1, to `.progress` in its scratch folder."""


KINDS = {
    "kmeans": Kind(
        "espresso_ext.quantizers.kmeans:KMeans",
        "the nearest centroid; with several codebooks, residual or product quantization",
        num_codebooks=1,
        codebook_size=500,
        options={
            "layout": Option(
                "how several codebooks share a frame (default: residual)",
                choices=("residual", "product"),
                default="residual",
            )
        },
        has_duration_penalty=True,
    ),
    "guided": Kind(
        "espresso_ext.quantizers.guided:Guided",
        "residual k-means in a projection that is learnt from the transcripts",
        num_codebooks=5,
        codebook_size=256,
        options={"transcripts": Option("the data dir of the features, with their transcripts", Path)},
        has_duration_penalty=True,
    ),
    "mvq": Kind(
        "espresso_ext.quantizers.mvq:Mvq",
        "icefall's multi-codebook quantizer: the sum of a vector from each codebook",
        num_codebooks=4,
        codebook_size=256,
        max_codes=8192,  # The search stores a score for every pair of codes.
        has_beam=True,
    ),
    "repcodec": Kind(
        "espresso_ext.quantizers.repcodec.quantizer:RepCodec",
        "a convolutional encoder and decoder around residual codebooks",
        num_codebooks=1,
        codebook_size=1024,
        options={
            "steps": Option("the number of training steps (default: 20 passes over the data)", int, limits=(1, 10**8)),
            "width": Option("the channels of each layer (default: grows with the data)", int, limits=(1, 8192)),
            "config": Option("a RepCodec training YAML, which sets the layers and the schedule", Path),
        },
        reports_progress=True,
    ),
}


def find_kind(name: str) -> Kind:
    if not isinstance(name, str) or name not in KINDS:
        raise EspressoError(f"this release has no {name} quantizer.", f"Give one of {', '.join(KINDS)}.")
    return KINDS[name]


def check_number(name: str, value: Any, lowest: float, highest: float, whole: bool = True) -> Any:
    """`value` as a plain int or float. It is refused if it is not a number within the limits."""
    is_number = hasattr(value, "__index__" if whole else "__float__") and not isinstance(value, bool)
    if not (is_number and lowest <= value <= highest):
        raise EspressoError(
            f"{flag(name)} {value!r:.40} is out of range.",
            f"Give a {'whole number' if whole else 'number'} of at least {lowest} and at most {highest}.",
        )
    return int(value) if whole else float(value)


def check_option(kind: str, name: str, value: Any) -> Any:
    """`value` in the option's type. It is refused if the kind has no such option or does not take that value."""
    options = find_kind(kind).options
    if name not in options:
        owners = " or ".join(other for other, entry in KINDS.items() if name in entry.options)
        remedy = f"Drop it, or train a {owners} quantizer." if owners else f"It has: {', '.join(options) or 'none'}."
        raise EspressoError(f"{flag(name)} is not an option of {kind}.", remedy)
    option = options[name]
    if option.choices and value not in option.choices:
        raise EspressoError(f"{flag(name)} cannot be {value!r:.40}.", f"Give one of {', '.join(option.choices)}.")
    if option.type in (int, float):
        return check_number(name, value, *option.limits, whole=option.type is int)
    return option.type(str(value))


def check_duration_penalty(penalty: Any, kind: str, num_codebooks: int) -> float:
    """`penalty` as a float. Any but 0 is refused for a quantizer whose codes for a frame depend on one another."""
    penalty = check_number("duration_penalty", penalty, 0, MAX_DURATION_PENALTY, whole=False)
    if penalty and not (find_kind(kind).has_duration_penalty and num_codebooks == 1):
        raise EspressoError(
            f"--duration-penalty needs k-means with one codebook, and this is {kind} with {num_codebooks}.",
            "Drop the penalty, or train a kmeans quantizer with --num-codebooks 1.",
        )
    return penalty


def check_sizes(
    kind: str,
    num_codebooks: int | None = None,
    codebook_size: int | None = None,
    layout: str | None = None,
    num_streams: int = 1,
) -> tuple[int, int]:
    """A stream's number of codebooks and their size, with the defaults for None or 0. Refuses any past a limit."""
    entry = find_kind(kind)
    if layout:
        check_option(kind, "layout", layout)
    books = check_number("num_codebooks", num_codebooks or entry.num_codebooks, 1, entry.max_codebooks)
    size = check_number("codebook_size", codebook_size or entry.codebook_size, 1, MAX_CODEBOOK_SIZE)
    if books * size > entry.max_codes:
        raise EspressoError(
            f"{books} codebooks of {size} are past {kind}'s limit of {entry.max_codes} codes in all.",
            "Lower --codebook-size or --num-codebooks, or use another kind of quantizer.",
        )
    if books * num_streams > MAX_CODEBOOKS:
        raise EspressoError(
            f"{num_streams} streams of {books} codebooks are past the limit of {MAX_CODEBOOKS} codebooks in all.",
            "Lower --num-codebooks, which is for each stream, or give fewer layers.",
        )
    return books, size
