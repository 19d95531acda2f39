"""Finding the scored model of each token set, so that their word error rates can be compared."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from espresso_ext.report.systems import LATEST, System
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.output import RECORD
from espresso_ext.scoring.comparison import SETS
from espresso_ext.stores.base import Store
from espresso_ext.stores.describing import is_unnamed, same_shift
from espresso_ext.stores.spec import FrameSpec
from espresso_ext.token_metrics.token_sets import TokenizerSet, TokenSet


def word_error_rates(sets: Sequence[TokenSet | TokenizerSet]) -> tuple[list[dict[str, Any]], list[str]]:
    """Each set's WER figures, which are empty without a model, and warnings if they cannot be compared."""
    candidates = [_candidates(each) if isinstance(each, TokenSet) else {} for each in sets]
    chosen = [min(each, key=lambda name: _rank(name, candidates), default="") for each in candidates]
    rows, warnings, first, models = list[dict[str, Any]](), [], None, set()
    for each, systems, name in zip(sets, candidates, chosen, strict=True):
        rows.append({})
        if not (system := systems.get(name)):
            continue
        if system.why_stale:
            warnings.append(f"{system.scores} is out of date, so its WER is left out: {system.why_stale}.")
            continue
        if system.references != (first := first or system).references:
            warnings.append(f"{system.scores} has other references than {first.scores}, so its WER is left out.")
            continue
        models |= {name} if isinstance(each, TokenSet) and not each.scores else set()
        rows[-1] = {"system": name}
        for part in SETS:
            result = system.result[part]
            rows[-1] |= {f"{part}_wer": result["wer"], f"{part}_wer_interval": result["interval"]}
        if system is not first and rows[0] and system.dev_alignments and first.dev_alignments:
            rows[-1]["dev_wer_excess"] = system.excess_over(first)
    if len(models) > 1:
        warnings.append(f"the WERs are of different kinds of system: {', '.join(sorted(models))}.")
    return rows, warnings


def _candidates(each: TokenSet) -> dict[str, System]:
    """The system that was given, or else those that lie beside the tokens and were trained on such tokens."""
    spec = each.tokens.spec
    if each.scores:
        system = System(each.scores.resolve() if each.scores.is_symlink() else each.scores)
        if system.spec and not _could_take(system.spec, each.tokens):
            raise EspressoError(
                f"{each.scores} is of a model of {system.spec}, but {each.tokens.path} holds {spec}.",
                "Give the score folder of a model that was trained on these tokens.",
            )
        return {str(system.scores.parent): system}
    if not (folder := each.recipe_folder):
        return {}
    found: list[Path] = [file.parent for depth in (1, 2, 3) for file in folder.glob("*/" * depth + f"score/{RECORD}")]
    found = [scores for scores in found if not scores.is_relative_to(folder / LATEST)]
    systems = {str(scores.parent.relative_to(folder)): System(scores) for scores in sorted(found)}
    return {name: system for name, system in systems.items() if system.spec == spec}


def _could_take(trained_on: FrameSpec, tokens: Store) -> bool:
    """Of another tool's tokens, only the frame shift and the number of codebooks can be checked."""
    if not (codes := trained_on.codes):
        return False
    if tokens.spec.codes and not is_unnamed(tokens.spec.codes) and not is_unnamed(codes):
        return trained_on == tokens.spec
    return codes.num_codebooks == tokens.width and same_shift(trained_on.frame_shift, tokens.spec.frame_shift)


def _rank(name: str, candidates: Sequence[dict[str, System]]) -> tuple[int, float]:
    """A system's name ranks first if the most sets have it up to date. The mean WER on dev breaks a tie."""
    systems = [each[name] for each in candidates if name in each]
    return -sum(not each.why_stale for each in systems), mean(each.result["dev"]["wer"] for each in systems)
