"""The measures of several token sets, all taken on the same utterances and the same ABX items."""

import random
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.scoring.wer import Errors, Transcripts
from espresso_ext.token_metrics import dtw
from espresso_ext.token_metrics.abx import CONDITIONS, AbxTest, Estimate
from espresso_ext.token_metrics.boundaries import boundary_measures, changes
from espresso_ext.token_metrics.corpus import Corpus
from espresso_ext.token_metrics.items import MIN_OCCURRENCES, choose_items
from espresso_ext.token_metrics.sample import TokenSample, hold_out, up_to, utterance_id
from espresso_ext.token_metrics.token_sets import Decode, TokenSet

_MAX_SECONDS, _FEW_ITEMS, _HIGH_CHANCE = 10 * 3600, 500, 0.1
_PROBED_SECONDS, _FEW_SECONDS, _LONGEST_PROBED = 3600, 1800, 60


class Scorecard:
    """The utterances and items that the token sets share. `warnings` grows as they are measured.

    Without alignments there is no measure of phones. Ones that were made from a token set would favour that set.
    """

    def __init__(self, sets: Sequence[TokenSet], corpus: Corpus) -> None:
        self._sets, self._phones, self.warnings = sets, corpus.phones, list(corpus.warnings)
        self._ids = [_ids_by_utterance(each, corpus) for each in sets]
        shared = self._shared_utterances(corpus)
        random.Random(0).shuffle(shared)
        if phones := corpus.phones:
            self._seconds = {key: phones.lengths[key] * phones.frame_shift for key in shared}
        else:
            lengths, shift = sets[0].tokens.lengths(), sets[0].tokens.spec.frame_shift
            self._seconds = {key: lengths[self._ids[0][key]] * shift for key in shared}
        self.utterances = up_to(shared, list(self._seconds.values()), _MAX_SECONDS)
        self.seconds = sum(self._seconds[key] for key in self.utterances)
        self._speakers = {key: corpus.speakers.get(key, "unknown") for key in self.utterances}
        self._train, self._held_out = self._probed_letters(corpus)
        self.abx = AbxTest(choose_items(phones, self._speakers) if phones else [])
        if not corpus.speakers:
            self.warnings.append(f"{corpus.path} names no speakers, so all its utterances count as one speaker's.")
        elif phones and len(set(self._speakers.values())) == len(self.utterances):
            self.warnings.append("each utterance has its own speaker, so the ABX within speakers is within utterances.")
        self._unit = corpus.unit

    def rows(self) -> list[dict[str, Any]]:
        """The figures of each set. An error rate comes with its interval, and that of its excess over the first set."""
        rows, errors = zip(*map(self._measure, self._sets, self._ids), strict=True)
        for row, found in zip(rows, errors, strict=True):
            for name, error in found.items():
                if isinstance(error, Errors):
                    row |= {name: error.wer, f"{name}_interval": error.interval()}
                else:
                    interval = error.interval()
                    row |= {name: error.value, f"{name}_interval": interval and np.clip(interval, 0, 100).tolist()}
                if row is not rows[0] and name in errors[0]:
                    row[f"{name}_excess"] = error.minus(errors[0][name]).interval()
        if self._phones:
            self._warn_of_few_items(rows[0])
        if inflated := [row["name"] for row in rows if row.get("pnmi_chance", 0) > _HIGH_CHANCE]:
            self.warnings.append(
                f"PNMI, {self._unit} purity and speaker NMI are inflated for {some(inflated)}: there is too little "
                "speech for so many codes. Go by the probe and ABX, or give a larger data dir."
            )
        return list(rows)

    def _shared_utterances(self, corpus: Corpus) -> list[str]:
        phones, shared = corpus.phones, sorted(corpus.utterances)
        holders = [(phones.path, {key for key, frames in phones.lengths.items() if frames})] if phones else []
        holders += [(each.tokens.path, set(ids)) for each, ids in zip(self._sets, self._ids, strict=True)]
        for path, held in holders:
            if missing := [key for key in shared if key not in held]:
                self.warnings.append(
                    f"{path} has no frames for {len(missing)} utterances, so no set is measured on them: "
                    f"{some(missing, 3)}."
                )
            if not (shared := [key for key in shared if key in held]):
                raise EspressoError(
                    f"{path} has none of the utterances that the other inputs share, such as {some(missing, 2)}.",
                    f"Give tokens and alignments of {corpus.path}, with its utterance ids.",
                )
        return shared

    def _probed_letters(self, corpus: Corpus) -> tuple[Transcripts, Transcripts]:
        """The letters on which the CTC probe is trained and tested. Both are empty if there are too few."""
        if not corpus.text:
            return {}, {}
        letters = corpus.letters(key for key in self.utterances if self._seconds[key] <= _LONGEST_PROBED)
        if unused := [key for key in self.utterances if key not in letters]:
            self.warnings.append(
                f"the CTC probe leaves out {len(unused)} utterances that have no words or last over "
                f"{_LONGEST_PROBED} s: {some(unused, 3)}."
            )
        keys = up_to(list(letters), [self._seconds[key] for key in letters], _PROBED_SECONDS)
        train, held_out = hold_out(keys, self._speakers)
        if len(held_out) < 2:
            self.warnings.append("too few transcribed utterances for the CTC probe.")
            return {}, {}
        if (seconds := sum(self._seconds[key] for key in train)) < _FEW_SECONDS:
            self.warnings.append(
                f"the CTC probe has only {seconds / 60:.1f} minutes to learn from, too few to tell close sets apart."
            )
        return {key: letters[key] for key in train}, {key: letters[key] for key in held_out}

    def _measure(self, each: TokenSet, ids: dict[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A set's plain figures, and its error rates, as `Estimate` or `Errors`."""
        tokens, phones, first = each.tokens, self._phones, self._sets[0].tokens
        sample = TokenSample(tokens, {key: ids[key] for key in self.utterances}, tokens.spec.codes)
        codes, shift = sample.codes, sample.shift
        self.warnings += sample.warnings

        row: dict[str, Any] = {"name": each.name, "tokens": str(tokens.path), "frame_shift": shift}
        row |= {"num_codebooks": tokens.width, "codebook_size": sample.size}
        row |= {"tokens_per_second": 1 / shift, "codes_per_second": tokens.width / shift}
        row |= sample.rates() | sample.against_speakers(self._speakers)
        if (shortener := each.shortener) and shortener.shortens:
            share = sum(len(shortener.shorten(rows)[0]) for rows in codes.values()) / sum(map(len, codes.values()))
            row |= {"vocab_size": shortener.size, "ids_per_second": share / shift}
        errors: dict[str, Any] = {}
        if phones:
            row |= sample.against_phones(phones, self._speakers)[0]
            row |= boundary_measures(
                (changes(phones[key]) * phones.frame_shift, changes(codes[key][:, 0]) * shift) for key in codes
            )
            errors |= self._abx_errors(each, sample)
        else:
            row.pop("speaker_nmi", None)  # A small sample inflates it, and only PNMI by chance shows when.
            for key in codes:
                sample.check_duration(key, self._seconds[key], first.path, slack=first.spec.frame_shift)
        if self._train:
            errors["probe_cer"] = sample.against_letters(self._train, self._held_out)
        return row, errors

    def _abx_errors(self, each: TokenSet, sample: TokenSample) -> dict[str, Estimate]:
        codes, shift, decode = sample.codes, sample.shift, each.load_decoder(sample.size)
        frames = [item.frames(codes[item.utterance], shift) for item in self.abx.items]
        errors = {f"abx_{name}": error for name, error in self.abx.errors(frames, dtw.differing_codes).items()}
        if not decode:
            self.warnings.append(
                f"ABX on vectors is left out for {each.name}, since its quantizer was not found. ABX on codes alone "
                f"can miss a clear difference. Give --vectors {each.tokens.path}=<its quantizer or codebooks>."
            )
            return errors
        on_vectors = self.abx.errors(self._unit_vectors(codes, shift, decode), dtw.angles)
        return errors | {f"vector_abx_{name}": error for name, error in on_vectors.items()}

    def _unit_vectors(self, codes: dict[str, np.ndarray], shift: float, decode: Decode) -> list[np.ndarray]:
        """Each item's vectors. Whole utterances are decoded, since a decoder may use the neighbouring codes."""
        found = []
        for key, items in groupby(self.abx.items, lambda item: item.utterance):
            vectors = decode(codes[key])
            found += [dtw.unit_length(item.frames(vectors, shift)) for item in items]
        return found

    def _warn_of_few_items(self, row: dict[str, Any]) -> None:
        unit = self._unit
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


def _ids_by_utterance(each: TokenSet, corpus: Corpus) -> dict[str, str]:
    """The id under which the tokens hold each utterance that has frames."""
    ids: dict[str, str] = {}
    for key in (key for key, frames in each.tokens.lengths().items() if frames):
        utterance = utterance_id(key, corpus.utterances)
        if utterance in corpus.utterances and ids.setdefault(utterance, key) != key:
            raise EspressoError(
                f"{each.tokens.path}: both {ids[utterance]} and {key} could be the utterance {utterance}.",
                f"Give tokens with the utterance ids of {corpus.path}.",
            )
    return ids
