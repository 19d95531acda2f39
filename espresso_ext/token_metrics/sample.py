"""The codes of some utterances of a store, and the measures that measure_tokens.py and the scorecard share."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from espresso_ext.kaldi.phones import Phones
from espresso_ext.quantizers.kinds import MAX_CODEBOOK_SIZE
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.scoring.wer import Errors, Transcripts
from espresso_ext.stores.base import Store
from espresso_ext.stores.spec import MAX_DRIFT, CodeSpec
from espresso_ext.token_metrics import information

LABEL_SHIFT = 0.02
"""Tokens are compared with the phones about this often, in seconds."""
_PROBED_FRAMES, _SPEAKERS = 200_000, 100


class TokenSample:
    """`codes` has the utterances that `ids` maps to their ids in the store. `warnings` says what had to be guessed."""

    def __init__(self, tokens: Store, ids: Mapping[str, str], known: CodeSpec | None) -> None:
        self.path, self.shift = tokens.path, tokens.spec.frame_shift
        self._repeats = max(round(self.shift / LABEL_SHIFT), 1)
        self.codes = {utterance: read_codes(tokens, key) for utterance, key in ids.items()}
        largest = int(max(map(np.max, self.codes.values())))
        self.size = known.codebook_size if known else largest + 1
        if largest >= self.size:
            raise EspressoError(f"{self.path} holds the code {largest}.", "Give a --codebook-size above that.")
        guesses = {} if known else {f"{self.size} codes": "--codebook-size"}
        guesses |= {} if tokens.knows_frame_shift else {f"{self.shift} s a frame": "--frame-shift"}
        facts, flags = " and ".join(guesses), " and ".join(guesses.values())
        self.warnings = [f"assuming {facts} in {self.path}. If that is wrong, give {flags}."] if guesses else []

    def rates(self) -> dict[str, float]:
        return information.rates(list(self.codes.values()), self.size, self.shift)

    def matched(self, others: Collection[str], holder: Path) -> dict[str, str]:
        """Each utterance's id among `others`, which are the ids in `holder`. One that is not there is left out."""
        found = {key: name for key in self.codes if (name := utterance_id(key, others)) in others}
        if not found:
            raise EspressoError(
                f"{holder} has none of the tokens' utterances, such as {some(self.codes, 2)}. "
                f"It has {some(others, 2)}.",
                "Give inputs that come from one data dir, with the same utterance ids.",
            )
        return found

    def against_phones(self, phones: Phones, speakers: dict[str, str]) -> tuple[dict[str, Any], np.ndarray]:
        """The phone measures, and how often each code of the first codebook occurs with each phone."""
        from espresso_ext.token_metrics.probe import probe

        # A low-rate token is repeated about every 20 ms, so that it is scored against each phone that it overlaps.
        repeats, size, labelled = self._repeats, self.size, {}
        step, num_phones = self.shift / repeats, len(phones.names)
        names = self.matched({key: frames for key, frames in phones.lengths.items() if frames}, phones.path)
        for key, name in names.items():
            self.check_duration(key, phones.lengths[name] * phones.frame_shift, phones.path)
            rows = self.codes[key].repeat(repeats, 0)
            middles = (np.arange(len(rows)) + 0.5) * step / phones.frame_shift - 0.5
            labelled[key] = (rows, phones[name].take((middles + 1e-6).astype(int), mode="clip"))
        codes, labels = map(np.concatenate, zip(*labelled.values(), strict=True))
        joints = (information.joint_counts(labels, column, num_phones, size) for column in codes.T)
        first = next(joints)
        by_codebook = [information.phone_measures(first), *map(information.phone_measures, joints)]
        # The phones of other utterances are unrelated to the codes, so their PNMI is only the bias of a small sample.
        unrelated = information.joint_counts(np.roll(labels, len(labels) // 2), codes[:, 0], num_phones, size)
        figures: dict[str, Any] = {"by_codebook": by_codebook, "pnmi_chance": information.label_information(unrelated)}
        figures |= by_codebook[0]

        # Sizes are counted in 20 ms of the alignments, so that tokens at any rate are probed on the same utterances.
        keys = up_to(list(names), [(phones.lengths[name] + 1) // 2 for name in names.values()], _PROBED_FRAMES)
        train, held_out = ([labelled[key] for key in part] for part in hold_out(keys, speakers))
        if train:
            figures |= probe(train, held_out, size, num_phones, step, repeats)
        return figures, first

    def against_letters(self, train: Transcripts, held_out: Transcripts) -> Errors:
        """The CTC probe's errors. A low-rate token is repeated, since CTC needs a frame for each letter."""
        from espresso_ext.token_metrics.probe import ctc_probe

        codes = {key: self.codes[key].repeat(self._repeats, 0) for key in (*train, *held_out)}
        return Errors.count(held_out, ctc_probe(codes, train, self.size, self.shift / self._repeats))

    def against_speakers(self, speakers: dict[str, str]) -> dict[str, float]:
        """The speaker measures. They need two speakers who have two utterances each."""
        groups: dict[str, list[np.ndarray]] = {}
        for key, speaker in speakers.items():
            groups.setdefault(speaker, []).append(self.codes[key])
        if len(heard := [each for each in groups.values() if len(each) > 1][:_SPEAKERS]) < 2:
            return {}
        joint = np.stack([np.bincount(np.concatenate(each)[:, 0], minlength=self.size) for each in heard])
        nmi, (accuracy, chance) = information.label_information(joint), information.speaker_accuracy(heard, self.size)
        return {"speaker_nmi": nmi, "speaker_accuracy": accuracy, "speaker_chance": chance}

    def check_duration(self, key: str, stated: float, holder: Path, slack: float = 0) -> None:
        """Refuse tokens that do not last the `stated` seconds. A codec's frames may cover up to 25 ms more."""
        frames, drift = len(self.codes[key]), MAX_DRIFT * max(self.shift, LABEL_SHIFT) + slack + 1e-6
        if not -drift <= (seconds := frames * self.shift) - stated <= drift + 0.025:
            raise EspressoError(
                f"utterance {key} lasts {seconds:.2f} s in {self.path}, but {stated:.2f} s in {holder}.",
                "Give tokens of the same audio, with their repeats, and their --frame-shift. "
                f"These have about {frames / stated:.0f} frames a second.",
            )


def hold_out(keys: Sequence[str], speakers: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """A probe's train and test. Every fifth speaker is held out or, with under five, every fifth utterance."""
    owners = speakers if len({speakers.get(key) for key in keys}) >= 5 else {}
    held = set(sorted({owners.get(key, key) for key in keys})[::5])
    is_held = {key: owners.get(key, key) in held for key in keys}
    return [key for key in keys if not is_held[key]], [key for key in keys if is_held[key]]


def read_codes(tokens: Store, utterance: str) -> np.ndarray:
    """An utterance's codes as integers. In Kaldi's matrices they are floats."""
    values = tokens.read(utterance)
    if not ((values >= 0) & (values < MAX_CODEBOOK_SIZE) & (values == values.round())).all():
        raise EspressoError(
            f"{tokens.path}, utterance {utterance}: these values are not tokens.", "Give stage 5's output."
        )
    return values.astype(np.int32)


def utterance_id(key: str, known: Collection[str]) -> str:
    """The id that a key of the tokens has among the `known` ids. fairseq's and RepCodec's keys are file paths."""
    return key if key in known else PurePosixPath(key).stem


def up_to(keys: list[str], sizes: Sequence[float], total: float) -> list[str]:
    """The first keys whose sizes add up to at least `total`."""
    return [key for key, before in zip(keys, accumulate(sizes, initial=0), strict=False) if before < total]
