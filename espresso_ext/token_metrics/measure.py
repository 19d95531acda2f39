"""Measuring a store of tokens, ours or another tool's, against its alignments, speakers and features."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import kaldialign
import numpy as np

from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.to_store import encoder_inputs
from espresso_ext.kaldi.phones import Phones
from espresso_ext.quantizers.kinds import MAX_CODEBOOK_SIZE
from espresso_ext.quantizers.outliers import OUTLIER_DISTANCE
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import check_version, digest, read_json, write_json
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result, finished
from espresso_ext.stores.base import Store
from espresso_ext.stores.spec import MAX_DRIFT
from espresso_ext.token_metrics import information

VERSION = 1
_FRAMES, _PROBED_FRAMES, _RECONSTRUCTED_FRAMES = 2_000_000, 200_000, 20_000
_SPEAKERS, _NOISY_SECONDS, _LABEL_SHIFT = 100, 30, 0.02
NAMES = {
    "bit_rate": "bit/s, nominal",
    "entropy_bit_rate": "bit/s, by entropy",
    "deduplicated_bit_rate": "bit/s, without repeats",
    "deduplicated_tokens_per_second": "tokens/s, without repeats",
    "codebook_use": "codebook use",
    "perplexity": "perplexity",
    "reconstruction_error": "reconstruction error",
    "phone_purity": "phone purity",
    "cluster_purity": "cluster purity",
    "pnmi": "PNMI",
    "probe_cross_entropy": "phone probe's CE",
    "probe_error": "phone probe's error",
    "speaker_nmi": "speaker NMI",
    "speaker_accuracy": "speaker accuracy",
    "speaker_chance": "speaker accuracy by chance",
    "noise_agreement": "unchanged by noise",
    "noise_edit_distance": "edit distance under noise",
}

Codes = dict[str, np.ndarray]
Item = TypeVar("Item")


@dataclass(frozen=True)
class MeasureInputs:
    """The tokens, and the options of measure_tokens.py. Each input that is there adds the measures that need it."""

    tokens: Store
    codebook_size: int | None
    frame_shift: float | None
    snr: float
    phones: Phones | None
    data: DataDir | None
    quantizer: SavedQuantizer | None
    features: Store | None
    noisy: Store | None


def measure_tokens(given: MeasureInputs, out_dir: Path, device: str, jobs: Jobs) -> Result:
    tokens, quantizer, data = given.tokens, given.quantizer, given.data
    if quantizer and tokens.spec.codes and not quantizer.codes.same_quantizer(tokens.spec.codes):
        raise EspressoError(f"{quantizer.path} did not make {tokens.path}.", "Give the quantizer of these tokens.")
    if given.features is not None:
        if not quantizer:
            raise EspressoError("the reconstruction error needs a quantizer.", "Give --quantizer, or drop --features.")
        quantizer.tokens_of(given.features.spec, given.features.path)

    stores = {"tokens": tokens, "phones": given.phones, "features": given.features, "noisy": given.noisy}
    inputs = {name: each.id for name, each in stores.items() if each is not None}
    inputs |= {"quantizer": quantizer.fingerprint} if quantizer else {}
    inputs |= {"speakers": digest(_speakers(data), data.files("utt2spk", "text"))} if data else {}
    if given.noisy is None and data and quantizer and not quantizer.features.is_foreign:
        with suppress(EspressoError):  # Without the audio or the encoder, only the measures under noise are left out.
            inputs |= encoder_inputs(data, Checkpoint.open(quantizer.features.encoder))
    settings = {name: getattr(given, name) for name in ("codebook_size", "frame_shift", "snr")}
    settings |= {"label_shift": _LABEL_SHIFT, "outlier_distance": OUTLIER_DISTANCE}
    out = Output(out_dir, "measure_tokens", settings, inputs)
    return out.make(lambda out: jobs.call(out, _measure, [(given, device, out.work)])[0])


def in_unit(names: dict[str, str], unit: str) -> dict[str, str]:
    """The measures' names for alignments of this unit, such as "letter"."""
    return {name: label.replace("phone", unit) for name, label in names.items()}


def read_measures(folder: Path) -> dict[str, Any]:
    stored = read_json(finished(folder, "measures.json", "the measures", 8))
    check_version(folder / "measures.json", stored, VERSION)
    return stored


def _measure(given: MeasureInputs, device: str, folder: Path) -> Result:
    tokens, spec = given.tokens, given.tokens.spec
    lengths = {key: frames for key, frames in tokens.lengths().items() if frames}
    if not lengths:
        raise EspressoError(f"{tokens.path} has no frames.", "Give tokens of longer audio.")
    order = random.Random(0).sample(list(lengths), len(lengths))
    codes = {key: read_codes(tokens, key) for key in up_to(order, [lengths[key] for key in order], _FRAMES)}
    known = given.quantizer.codes if given.quantizer else spec.codes
    stated_size = given.codebook_size or (known.codebook_size if known else None)
    size, shift = codebook_size(tokens, codes, stated_size), given.frame_shift or spec.frame_shift
    warnings = assumptions(tokens, None if stated_size else size, not (given.frame_shift or tokens.knows_frame_shift))

    figures: dict[str, Any] = information.rates(list(codes.values()), size, shift)
    counts = {"codes": information.code_counts(np.concatenate(list(codes.values())), size)}
    speakers = _speakers(given.data)
    speakers = {key: speakers[name] for key, name in _matched(codes, speakers, given.data).items()} if speakers else {}
    if given.features is not None and given.quantizer:
        figures["reconstruction_error"] = _reconstruction_error(codes, given.features, given.quantizer, device)
    if given.phones:
        by_phone, counts["phones"] = against_phones(codes, given.phones, speakers, size, shift, tokens.path)
        figures |= by_phone
    figures |= against_speakers(codes, speakers, size)
    try:
        figures |= _stability(list(_noisy_pairs(codes, given, device)))
    except EspressoError as error:
        if given.noisy is not None:
            raise
        warnings.append(f"no measure of stability under noise: {str(error).splitlines()[0]}")

    facts = {"version": VERSION, "spec": spec.to_dict(), "num_codebooks": tokens.width, "codebook_size": size}
    facts |= {"utterances": len(codes), "frames": sum(map(len, codes.values())), "snr": given.snr}
    facts["unit"] = unit = given.phones.unit(given.data) if given.phones else "phone"
    write_json(folder / "measures.json", facts | {"phones": given.phones and given.phones.names} | figures)
    np.savez_compressed(folder / "counts.npz", **counts)  # type: ignore[arg-type]
    rows = (
        f"  {label:<27} {figures[name]:.{1 if figures[name] >= 10 else 3}f}"
        for name, label in in_unit(NAMES, unit).items()
        if name in figures
    )
    return {"summary": "\n".join([f"{len(codes)} of {len(tokens)} utterances", *rows]), "warnings": warnings}


def read_codes(tokens: Store, utterance: str) -> np.ndarray:
    """An utterance's codes as integers. In Kaldi's matrices they are floats."""
    values = tokens.read(utterance)
    if not ((values >= 0) & (values < MAX_CODEBOOK_SIZE) & (values == values.round())).all():
        raise EspressoError(
            f"{tokens.path}, utterance {utterance}: these values are not tokens.", "Give stage 5's output."
        )
    return values.astype(np.int32)


def codebook_size(tokens: Store, codes: Codes, stated: int | None) -> int:
    """The size that was stated, if it holds the codes. If none was, the highest code + 1."""
    largest = int(max(map(np.max, codes.values())))
    if not largest < (size := stated or largest + 1) <= MAX_CODEBOOK_SIZE:
        raise EspressoError(
            f"{tokens.path} holds the code {largest}.", f"Give a --codebook-size above that, up to {MAX_CODEBOOK_SIZE}."
        )
    return size


def assumptions(tokens: Store, guessed_size: int | None, guessed_shift: bool) -> list[str]:
    """A warning about the facts of another tool's tokens that had to be guessed, if any were."""
    guesses = {f"{guessed_size} codes": "--codebook-size"} if guessed_size else {}
    guesses |= {f"{tokens.spec.frame_shift} s a frame": "--frame-shift"} if guessed_shift else {}
    facts, flags = " and ".join(guesses), " and ".join(guesses.values())
    return [f"assuming {facts} in {tokens.path}. If that is wrong, give {flags}."] if guesses else []


def up_to(items: list[Item], sizes: Sequence[float], total: float) -> list[Item]:
    """The first items whose sizes add up to at least `total`."""
    return [item for item, before in zip(items, accumulate(sizes, initial=0), strict=False) if before < total]


def _speakers(data: DataDir | None) -> dict[str, str]:
    return data.speakers_if_any() if data else {}


def _matched(codes: Codes, others: Any, holder: Any) -> dict[str, str]:
    """Map each utterance to its id in `others`, if it is there. fairseq's and RepCodec's ids are file paths."""
    names = {key: key if key in others else PurePosixPath(key).stem for key in codes}
    if not (found := {key: name for key, name in names.items() if name in others}):
        raise EspressoError(
            f"{holder.path} has none of the tokens' utterances, such as {some(codes, 2)}. It has {some(others, 2)}.",
            "Give inputs that come from one data dir, with the same utterance ids.",
        )
    return found


def _reconstruction_error(codes: Codes, features: Store, saved: SavedQuantizer, device: str) -> float:
    from espresso_ext.quantizers.train import relative_error

    quantizer, names = saved.load(device), _matched(codes, features.lengths(), features)
    keys = up_to(list(names), [len(codes[key]) for key in names], _RECONSTRUCTED_FRAMES)
    pairs = ((features.read(names[key], 0, _RECONSTRUCTED_FRAMES * quantizer.stride), codes[key]) for key in keys)
    return relative_error((frames, quantizer.decode(each[:_RECONSTRUCTED_FRAMES])) for frames, each in pairs)


def against_phones(
    codes: Codes, phones: Phones, speakers: dict[str, str], size: int, shift: float, path: Path
) -> tuple[dict[str, Any], np.ndarray]:
    """The phone measures, and how often each code of the first codebook occurs with each phone."""
    from espresso_ext.token_metrics.probe import probe

    # A slow token is repeated every 20 ms or so. It then answers for every phone that it covers, as fast tokens do.
    repeats, labelled = max(round(shift / _LABEL_SHIFT), 1), {}
    step = shift / repeats
    names = _matched(codes, {key: 0 for key, frames in phones.lengths.items() if frames}, phones)
    for key, name in names.items():
        _check_duration(key, len(codes[key]), shift, path, phones.lengths[name] * phones.frame_shift, phones.path)
        rows = codes[key].repeat(repeats, 0)
        middles = (np.arange(len(rows)) + 0.5) * step / phones.frame_shift - 0.5
        labelled[key] = (rows, phones[name].take((middles + 1e-6).astype(int), mode="clip"))
    every, labels = map(np.concatenate, zip(*labelled.values(), strict=True))
    joints = (information.joint_counts(labels, column, len(phones.names), size) for column in every.T)
    first = next(joints)
    by_codebook = [information.phone_measures(first), *map(information.phone_measures, joints)]
    # Against the phones of other utterances, only the bias of a small sample is left.
    unrelated = information.joint_counts(np.roll(labels, len(labels) // 2), every[:, 0], len(phones.names), size)
    figures: dict[str, Any] = {"by_codebook": by_codebook, "pnmi_chance": information.label_information(unrelated)}
    figures |= by_codebook[0]

    # The sizes are counted in 20 ms of the alignments, so that tokens at any rate are probed on the same utterances.
    keys = up_to(list(names), [(phones.lengths[name] + 1) // 2 for name in names.values()], _PROBED_FRAMES)
    owners = speakers if len({speakers.get(key) for key in keys}) >= 5 else {}
    held = set(sorted({owners.get(key, key) for key in keys})[::5])
    sides = [[labelled[key] for key in keys if (owners.get(key, key) in held) == side] for side in (False, True)]
    return figures | (probe(sides[0], sides[1], size, len(phones.names), step, repeats) if all(sides) else {}), first


def _check_duration(key: str, frames: int, shift: float, tokens: Path, aligned: float, alignments: Path) -> None:
    """Refuse tokens that do not last the `aligned` seconds. Alignments lack up to 25 ms that a codec's frames cover."""
    drift = MAX_DRIFT * max(shift, _LABEL_SHIFT) + 1e-6
    if not -drift <= frames * shift - aligned <= drift + 0.025:
        raise EspressoError(
            f"utterance {key} lasts {frames * shift:.2f} s in {tokens}, but {aligned:.2f} s in {alignments}.",
            "Give tokens of the same audio, with their repeats, and their --frame-shift. "
            f"These have about {frames / aligned:.0f} frames a second.",
        )


def against_speakers(codes: Codes, speakers: dict[str, str], size: int) -> dict[str, float]:
    groups: dict[str, list[np.ndarray]] = {}
    for key, speaker in speakers.items():
        groups.setdefault(speaker, []).append(codes[key])
    if len(heard := [each for each in groups.values() if len(each) > 1][:_SPEAKERS]) < 2:
        return {}
    joint = np.stack([np.bincount(np.concatenate(each)[:, 0], minlength=size) for each in heard])
    accuracy, chance = information.speaker_accuracy(heard, size)
    return {"speaker_nmi": information.label_information(joint), "speaker_accuracy": accuracy, "speaker_chance": chance}


def _noisy_pairs(codes: Codes, given: MeasureInputs, device: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of one utterance's codes: for the clean audio, and for the audio with noise added."""
    if (noisy := given.noisy) is not None:
        for key, name in _matched(codes, noisy.lengths(), noisy).items():
            if (found := read_codes(noisy, name)).shape != codes[key].shape:
                raise EspressoError(
                    f"utterance {key} has the shape {codes[key].shape}, but {found.shape} in {noisy.path}.",
                    "Give tokens of the same audio with noise added.",
                )
            yield codes[key], found
    elif (data := given.data) and (quantizer := given.quantizer) and not quantizer.features.is_foreign:
        from espresso_ext.tokenizers.tokenizer import Tokenizer

        penalty = (given.tokens.spec.codes or quantizer.codes).duration_penalty
        tokenizer, generator = (
            Tokenizer.load(quantizer.path, device, duration_penalty=penalty),
            np.random.default_rng(0),
        )
        names, rate = _matched(codes, data.audio, data), 16000
        keys = up_to(list(names), [len(codes[key]) for key in names], _NOISY_SECONDS / tokenizer.frame_shift)
        for key in keys:
            audio, clean = data.audio[names[key]], codes[key]
            # A long utterance is cut short. That changes its context, so the clean codes are computed again.
            if len(clean) * tokenizer.frame_shift > _NOISY_SECONDS:
                audio = replace(audio, end=audio.start + _NOISY_SECONDS)
            wave = audio.read(rate)
            clean = clean if audio is data.audio[names[key]] else tokenizer(wave, rate)
            noise = generator.standard_normal(len(wave), np.float32) * wave.std() * 10 ** (-given.snr / 20)
            found = tokenizer(wave + noise, rate)
            yield clean[: len(found)], found[: len(clean)]


def _stability(pairs: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    """The share of codes that noise leaves unchanged, and the edit distance of the first codebook without repeats."""
    if not pairs:
        return {}
    units = [[information.without_repeats(each[:, :1])[:, 0].tolist() for each in pair] for pair in pairs]
    edits = sum(kaldialign.edit_distance(clean, noisy)["total"] for clean, noisy in units)
    agreement = np.concatenate([clean == noisy for clean, noisy in pairs]).mean()
    return {"noise_agreement": float(agreement), "noise_edit_distance": edits / sum(len(clean) for clean, _ in units)}
