"""Measuring a store of tokens, ours or another tool's, against its alignments, speakers and features."""

import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import kaldialign
import numpy as np

from espresso_ext.data.datadir import DataDir
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.to_store import encoder_inputs
from espresso_ext.kaldi.phones import Phones
from espresso_ext.quantizers.outliers import OUTLIER_DISTANCE
from espresso_ext.quantizers.saved import SavedQuantizer
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import check_version, digest, read_json, write_json
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result, finished
from espresso_ext.stores.base import Store
from espresso_ext.stores.describing import is_unnamed
from espresso_ext.token_metrics import information
from espresso_ext.token_metrics.sample import LABEL_SHIFT, TokenSample, read_codes, up_to

VERSION = 1
_FRAMES, _RECONSTRUCTED_FRAMES, _NOISY_SECONDS = 2_000_000, 20_000, 30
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


@dataclass(frozen=True)
class MeasureInputs:
    """The tokens, and the options of measure_tokens.py. Each input that is there adds the measures that need it."""

    tokens: Store
    snr: float
    phones: Phones | None
    data: DataDir | None
    quantizer: SavedQuantizer | None
    features: Store | None
    noisy: Store | None


def measure_tokens(given: MeasureInputs, out_dir: Path, device: str, jobs: Jobs) -> Result:
    tokens, quantizer, data = given.tokens, given.quantizer, given.data
    codes = tokens.spec.codes
    if quantizer and codes and not is_unnamed(codes) and not quantizer.codes.same_quantizer(codes):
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
    settings = {"snr": given.snr, "label_shift": LABEL_SHIFT, "outlier_distance": OUTLIER_DISTANCE}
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
    keys = up_to(order, [lengths[key] for key in order], _FRAMES)
    known = spec.codes or (given.quantizer.codes if given.quantizer else None)
    sample = TokenSample(tokens, {key: key for key in keys}, known)
    codes, size, warnings = sample.codes, sample.size, sample.warnings

    figures: dict[str, Any] = sample.rates()
    counts = {"codes": information.code_counts(np.concatenate(list(codes.values())), size)}
    if (speakers := _speakers(given.data)) and given.data:
        speakers = {key: speakers[name] for key, name in sample.matched(speakers, given.data.path).items()}
    if given.features is not None and given.quantizer:
        figures["reconstruction_error"] = _reconstruction_error(sample, given.features, given.quantizer, device)
    if given.phones:
        by_phone, counts["phones"] = sample.against_phones(given.phones, speakers)
        figures |= by_phone
    figures |= sample.against_speakers(speakers)
    try:
        figures |= _stability(list(_noisy_pairs(sample, given, device)))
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


def _speakers(data: DataDir | None) -> dict[str, str]:
    return data.speakers_if_any() if data else {}


def _reconstruction_error(sample: TokenSample, features: Store, saved: SavedQuantizer, device: str) -> float:
    from espresso_ext.quantizers.train import relative_error

    quantizer, codes, names = saved.load(device), sample.codes, sample.matched(features.lengths(), features.path)
    keys = up_to(list(names), [len(codes[key]) for key in names], _RECONSTRUCTED_FRAMES)
    pairs = ((features.read(names[key], 0, _RECONSTRUCTED_FRAMES * quantizer.stride), codes[key]) for key in keys)
    return relative_error((frames, quantizer.decode(each[:_RECONSTRUCTED_FRAMES])) for frames, each in pairs)


def _noisy_pairs(sample: TokenSample, given: MeasureInputs, device: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of one utterance's codes: for the clean audio, and for the audio with noise added."""
    codes = sample.codes
    if (noisy := given.noisy) is not None:
        for key, name in sample.matched(noisy.lengths(), noisy.path).items():
            if (found := read_codes(noisy, name)).shape != codes[key].shape:
                raise EspressoError(
                    f"utterance {key} has the shape {codes[key].shape}, but {found.shape} in {noisy.path}.",
                    "Give tokens of the same audio with noise added.",
                )
            yield codes[key], found
    elif (data := given.data) and (quantizer := given.quantizer) and not quantizer.features.is_foreign:
        from espresso_ext.tokenizers.tokenizer import Tokenizer

        penalty = (given.tokens.spec.codes or quantizer.codes).duration_penalty
        tokenizer = Tokenizer.load(quantizer.path, device, duration_penalty=penalty)
        names, rate, generator = sample.matched(data.audio, data.path), 16000, np.random.default_rng(0)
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
