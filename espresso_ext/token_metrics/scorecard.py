"""The measures of several token sets, all taken on the same utterances and the same ABX items."""

import random
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from espresso_ext.data.datadir import DataDir
from espresso_ext.kaldi.phones import Phones
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.token_metrics import dtw
from espresso_ext.token_metrics.abx import CONDITIONS, AbxTest, Estimate
from espresso_ext.token_metrics.boundaries import boundary_measures, changes
from espresso_ext.token_metrics.items import MIN_OCCURRENCES, choose_items
from espresso_ext.token_metrics.sample import TokenSample, up_to, utterance_id
from espresso_ext.token_metrics.token_sets import Decode, TokenSet

_MAX_SECONDS, _FEW_ITEMS, _HIGH_CHANCE = 10 * 3600, 500, 0.1


class Scorecard:
    """The utterances and items that the token sets share. `warnings` grows as they are measured."""

    def __init__(self, sets: Sequence[TokenSet], data: DataDir, phones: Phones) -> None:
        self._sets, self._phones, self.warnings = sets, phones, list[str]()
        self._ids = [_ids_by_utterance(each, data) for each in sets]
        shared = self._shared_utterances(data)
        random.Random(0).shuffle(shared)
        self.utterances = up_to(shared, list(map(self._duration, shared)), _MAX_SECONDS)
        self.seconds = sum(map(self._duration, self.utterances))
        self.unit = phones.unit(data)
        known = data.speakers_if_any()
        self._speakers = {key: known.get(key, "unknown") for key in self.utterances}
        self.abx = AbxTest(choose_items(phones, self._speakers))
        if not known:
            self.warnings.append(f"{data.path} has no utt2spk, so all its utterances count as one speaker's.")
        elif len(set(self._speakers.values())) == len(self.utterances):
            self.warnings.append("each utterance has its own speaker, so the ABX within speakers is within utterances.")

    def rows(self) -> list[dict[str, Any]]:
        """The figures of each set. An ABX error comes with its interval, and that of its excess over the first set."""
        rows, errors = zip(*map(self._measure, self._sets, self._ids), strict=True)
        for row, found in zip(rows, errors, strict=True):
            for name, error in found.items():
                interval = error.interval()
                row |= {name: error.value, f"{name}_interval": interval and np.clip(interval, 0, 100).tolist()}
                if row is not rows[0] and name in errors[0]:
                    row[f"{name}_excess"] = error.minus(errors[0][name]).interval()
        self._warn_of_few_items(rows[0])
        if inflated := [row["name"] for row in rows if row["pnmi_chance"] > _HIGH_CHANCE]:
            self.warnings.append(
                f"PNMI, {self.unit} purity and speaker NMI are inflated for {some(inflated)}: there is too little "
                "speech for so many codes. Go by the probe and ABX, or give a larger data dir."
            )
        return list(rows)

    def _duration(self, utterance: str) -> float:
        return self._phones.lengths[utterance] * self._phones.frame_shift

    def _shared_utterances(self, data: DataDir) -> list[str]:
        aligned = {key for key, frames in self._phones.lengths.items() if frames}
        holders = [(self._phones.path, aligned)]
        holders += [(each.tokens.path, set(ids)) for each, ids in zip(self._sets, self._ids, strict=True)]
        shared = sorted(data.audio)
        for path, held in holders:
            if missing := [key for key in shared if key not in held]:
                self.warnings.append(
                    f"{path} has no frames for {len(missing)} utterances, so no set is measured on them: "
                    f"{some(missing, 3)}."
                )
            if not (shared := [key for key in shared if key in held]):
                raise EspressoError(
                    f"{path} has none of the utterances that the other inputs share, such as {some(missing, 2)}.",
                    f"Give tokens and alignments of {data.path}, with its utterance ids.",
                )
        return shared

    def _measure(self, each: TokenSet, ids: dict[str, str]) -> tuple[dict[str, Any], dict[str, Estimate]]:
        tokens, phones = each.tokens, self._phones
        sample = TokenSample(tokens, {key: ids[key] for key in self.utterances}, tokens.spec.codes)
        codes, size, shift = sample.codes, sample.size, sample.shift
        self.warnings += sample.warnings
        if not (decode := each.load_decoder(size)):
            self.warnings.append(
                f"ABX on vectors is left out for {each.name}, since its quantizer was not found. ABX on codes alone "
                f"can miss a clear difference. Give --vectors {tokens.path}=<its quantizer or codebooks>."
            )

        row: dict[str, Any] = {"name": each.name, "tokens": str(tokens.path), "frame_shift": shift}
        row |= {"num_codebooks": tokens.width, "codebook_size": size}
        row |= {"tokens_per_second": 1 / shift, "codes_per_second": tokens.width / shift}
        row |= sample.rates() | sample.against_phones(phones, self._speakers)[0]
        row |= sample.against_speakers(self._speakers)
        row |= boundary_measures(
            (changes(phones[key]) * phones.frame_shift, changes(codes[key][:, 0]) * shift) for key in codes
        )
        frames = [item.frames(codes[item.utterance], shift) for item in self.abx.items]
        errors = {f"abx_{name}": error for name, error in self.abx.errors(frames, dtw.differing_codes).items()}
        if decode:
            on_vectors = self.abx.errors(self._unit_vectors(codes, shift, decode), dtw.angles)
            errors |= {f"vector_abx_{name}": error for name, error in on_vectors.items()}
        return row, errors

    def _unit_vectors(self, codes: dict[str, np.ndarray], shift: float, decode: Decode) -> list[np.ndarray]:
        """Each item's vectors. Whole utterances are decoded, since a decoder may use the neighbouring codes."""
        found = []
        for key, items in groupby(self.abx.items, lambda item: item.utterance):
            vectors = decode(codes[key])
            found += [dtw.unit_length(item.frames(vectors, shift)) for item in items]
        return found

    def _warn_of_few_items(self, row: dict[str, Any]) -> None:
        unit = self.unit
        if not self.abx.items:
            self.warnings.append(
                f"too few items for ABX: it needs two {unit}s that occur {MIN_OCCURRENCES} times each."
            )
            return
        needs = (f"a speaker who says one {unit} twice, and another {unit}", f"two speakers who say the same {unit}")
        for condition, need in zip(CONDITIONS, needs, strict=True):
            if f"abx_{condition}" not in row:
                self.warnings.append(f"too few items for the ABX {condition} speakers: it needs {need}.")
            elif not row[f"abx_{condition}_interval"]:
                self.warnings.append(f"too few utterances for an interval of the ABX {condition} speakers.")
        if len(self.abx.items) < _FEW_ITEMS:
            self.warnings.append(f"the ABX has only {len(self.abx.items)} items, too few to tell close sets apart.")


def _ids_by_utterance(each: TokenSet, data: DataDir) -> dict[str, str]:
    """The id under which the tokens hold each utterance that has frames."""
    ids: dict[str, str] = {}
    for key in (key for key, frames in each.tokens.lengths().items() if frames):
        utterance = utterance_id(key, data.audio)
        if utterance in data.audio and ids.setdefault(utterance, key) != key:
            raise EspressoError(
                f"{each.tokens.path}: both {ids[utterance]} and {key} could be the utterance {utterance}.",
                f"Give tokens with the utterance ids of {data.path}.",
            )
    return ids
