"""From a recipe's layers, quantizers and sizes to the tokens that it is to make. More than one choice is a sweep."""

import re
from itertools import product
from typing import NamedTuple

from espresso_ext.quantizers.kinds import KINDS, check_duration_penalty, check_sizes
from espresso_ext.recipe.options import OptionError, RecipeOptions
from espresso_ext.runtime.values import Layers, flag, layers_of

CONTINUOUS = "none"
MAX_CHOICES = 1000
_TEACHER_CODEBOOKS = 8


class TokenChoice(NamedTuple):
    layer: Layers
    """0 for fbank, which has no layers."""
    quantizer: str
    num_codebooks: int = 1
    codebook_size: int = 1

    @property
    def is_continuous(self) -> bool:
        return self.quantizer == CONTINUOUS

    @property
    def num_streams(self) -> int:
        return len(layers_of(self.layer))

    @property
    def flags(self) -> list[str]:
        """The options of run.sh that make this choice."""
        layer = ["--layer", str(self.layer)] if self.layer else []
        sizes = ["--num-codebooks", str(self.num_codebooks), "--codebook-size", str(self.codebook_size)]
        return [*layer, "--quantizer", self.quantizer, *([] if self.is_continuous else sizes)]


def token_choices(options: RecipeOptions) -> list[TokenChoice]:
    """Every combination of the layers with the quantizers and their sizes."""
    usual = options.default_quantizer if options.has_text else "kmeans"  # A guided quantizer needs transcripts.
    names = options.quantizer or ("mvq" if options.distill else usual,)
    quantizers = [_with_sizes(name, options) for name in names]
    for size in ("num_codebooks", "codebook_size"):
        if getattr(options, size) and options.is_given(size) and all("-" in name for name in names):
            raise OptionError(f"--quantizer {','.join(names)} has its own sizes, so {flag(size)} would have no effect.")
    count = len(options.layer) * sum(len(counts) * len(sizes) for _, counts, sizes in quantizers)
    if count > MAX_CHOICES:
        raise OptionError(f"these lists give {count} settings, past the limit of {MAX_CHOICES}.")
    every = (
        TokenChoice(0 if options.encoder == "fbank" else layer, kind, *size)
        for layer in options.layer
        for kind, counts, sizes in quantizers
        for size in product(counts, sizes)
    )
    choices = list(dict.fromkeys(every))
    _check(choices, options)
    return choices


def _with_sizes(name: str, options: RecipeOptions) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    """A quantizer's kind, its numbers of codebooks and its codebook sizes. A name such as mvq-2x256 has its own."""
    if name == CONTINUOUS:
        return name, (1,), (1,)
    match = re.fullmatch(r"(\w+)(?:-([1-9]\d*)x([1-9]\d*))?", name)
    if not match or match[1] not in KINDS:
        raise OptionError(
            f"--quantizer takes {', '.join(KINDS)} or {CONTINUOUS}, not {name!r}. "
            "A name may have sizes, and several make a sweep, as in kmeans,mvq-2x256."
        )
    kind, defaults = match[1], KINDS[match[1]]
    if match[2]:
        return kind, (int(match[2]),), (int(match[3]),)
    counts = options.num_codebooks or (_TEACHER_CODEBOOKS if options.distill else defaults.num_codebooks,)
    # The corpus's default size is for one codebook, and does not suit a quantizer that has several.
    default_sizes = options.default_codebook_size if defaults.num_codebooks == 1 else (defaults.codebook_size,)
    return kind, counts, options.codebook_size or default_sizes


def _check(choices: list[TokenChoice], options: RecipeOptions) -> None:
    has_continuous = any(each.is_continuous for each in choices)
    if options.duration_penalty and has_continuous:
        raise OptionError("--duration-penalty is for k-means tokens, and --quantizer is none.")
    if options.distill and has_continuous:
        raise OptionError("--distill needs a --quantizer, whose tokens are the teacher.")
    if options.musan_dir and not options.distill and not (options.encoder == "fbank" and has_continuous):
        raise OptionError("--musan-dir is for a model on fbank: add --distill, or --encoder fbank --quantizer none.")
    if options.layout == "product" and any(each.quantizer != "kmeans" for each in choices):
        raise OptionError("--layout product is for --quantizer kmeans.")
    for each in choices:
        if not each.is_continuous:
            layout = options.layout if each.quantizer == "kmeans" else None
            check_sizes(each.quantizer, each.num_codebooks, each.codebook_size, layout, each.num_streams)
            check_duration_penalty(options.duration_penalty, each.quantizer, each.num_codebooks)
    if options.encoder == "fbank" and len(options.layer) > 1:
        raise OptionError("--encoder fbank has no layers to sweep over.")
    if len(choices) == 1:
        if options.max_bit_rate:
            raise OptionError("--max-bit-rate is for a sweep: give a list, as in --codebook-size 100,500.")
    elif has_continuous:
        raise OptionError("a sweep compares quantizers, and adds --quantizer none by itself.")
    elif options.distill or options.untranscribed:
        raise OptionError("a sweep does not take --distill or --untranscribed.")
