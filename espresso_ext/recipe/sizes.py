"""Model sizes and training schedules that suit the hours of training speech."""

import unicodedata
from dataclasses import dataclass, fields, replace
from pathlib import Path

from espresso_ext.recipe.options import RecipeOptions

_HOURS_BEFORE_STAGE_1 = 1.0
_MOST_LETTERS_AT_40_MS = 17
"""The mean letters and spaces a second. A fast utterance has half as many again, and each takes a frame."""


@dataclass(frozen=True)
class Sizes:
    leaves: int
    """The number of pdfs of the triphone GMM."""
    gaussians: int
    chain_leaves: int
    """The number of pdfs of an LF-MMI model."""
    am_size: tuple[str, ...] = ()
    """Options of train_am.py."""
    mono_hours: float | None = None
    """The hours that the monophones are trained on, or None for all. The next two are alike."""
    tri_hours: float | None = None
    quantizer_hours: float | None = None
    min_count: int = 1
    """The LM leaves out trigrams that are rarer than this."""
    score_gmm: bool = False
    """Whether the GMM is decoded as a baseline. With a large vocabulary, that is slower than real time."""
    criterion: str = "cross_entropy"
    """The acoustic model's objective. LF-MMI has been seen to win on 2.6 hours, and not on 38 minutes."""
    adapt_size: tuple[str, ...] = ()
    """Options of adapt_encoder.py."""


def sizes_for(hours: float) -> Sizes:
    """From 2 hours up these are starting points, and have not been tuned."""
    if hours < 10 / 60:
        return Sizes(150, 800, 120, ("--epochs", "30", "--max-tokens", "500"), score_gmm=True)
    if hours < 2:
        return Sizes(300, 2000, 200, score_gmm=True)
    if hours < 30:
        quantizer_hours = 10 if hours >= 15 else None
        return Sizes(2000, 10_000, 1500, _network(384, 4, 2000), 1, 10, quantizer_hours, criterion="lattice_free_mmi")
    if hours < 300:
        return Sizes(3500, 30_000, 3000, _network(768, 6, 10_000, 12), 2, 30, 10, min_count=2)
    return Sizes(6000, 80_000, 5000, _network(1024, 8, 20_000, 2 + int(4000 / hours)), 3, 100, 10, min_count=3)


def _ctc_network(hours: float) -> tuple[str, ...]:
    """A tiny corpus takes more passes."""
    size = sizes_for(hours).am_size
    if hours < 2:
        epochs = min(max(round(5 / max(hours, 0.01)), 15), 60)
        size = (*_network(192, 4, 1000 if hours < 1 else 2000), "--epochs", str(epochs))
    return (*size, "--mask-prob", "0.15")


def _adaptation_network(hours: float) -> tuple[str, ...]:
    """The blocks hear about 8 hours of speech in all, and at least one pass."""
    epochs = min(max(round(8 / max(hours, 0.01)), 1), 20)
    return (*_network(192, 3, 1200), "--epochs", str(epochs))


def _network(width: int, layers: int, batch: int, epochs: int | None = None) -> tuple[str, ...]:
    schedule = f" --lr 1e-3 --epochs {epochs}" if epochs else ""
    return tuple(f"--autocast --hidden-size {width} --num-layers {layers} --max-tokens {batch}{schedule}".split())


def choose_sizes(options: RecipeOptions, train_dir: Path, untranscribed: Path | None = None) -> Sizes:
    """The sizes that the recipe sets, and for the others those that suit its hours."""
    own = {each.name: value for each in fields(Sizes) if (value := vars(options).get(each.name)) not in (None, ())}
    transcribed = _measure_hours(train_dir) or options.hours or _HOURS_BEFORE_STAGE_1
    hours = (options.hours or transcribed) + (_measure_hours(untranscribed) if untranscribed else 0)
    if options.criterion == "ctc" or options.adapts:
        # Frames of 40 ms are cheaper and better for CTC, if they leave room for the letters.
        step_ms = 40 if _count_letters(train_dir) / (3600 * transcribed) < _MOST_LETTERS_AT_40_MS else 20
        stride = ("--subsampling", str(step_ms // (10 if options.encoder == "fbank" else 20)))
        own["adapt_size"] = (*_adaptation_network(hours), *stride)
        if options.criterion == "ctc":
            own = {"am_size": (*_ctc_network(hours), *stride)} | own | {"score_gmm": False}
    return replace(sizes_for(hours), **own)


def _count_letters(data_dir: Path) -> int:
    """Spaces count, and so do accents and the letters of a Hangul syllable."""
    if not (data_dir / "text").exists():
        return 0
    with (data_dir / "text").open(encoding="utf-8-sig", errors="replace") as lines:
        return sum(len(unicodedata.normalize("NFD", " ".join(line.split()[1:]))) for line in lines)


def _measure_hours(data_dir: Path) -> float:
    """A dry run may have no libraries yet, so this adds up utt2dur itself. The steps check that file."""
    if not (data_dir / "utt2dur").exists():
        return 0
    seconds = (data_dir / "utt2dur").read_text(encoding="utf-8-sig", errors="replace").split()[1::2]
    return sum(float(each) for each in seconds if each.replace(".", "", 1).isdecimal()) / 3600
