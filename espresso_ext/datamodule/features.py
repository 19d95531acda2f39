"""A cut's features: those that lhotse has stored, or filterbanks computed from its audio."""

from functools import cache

import numpy as np
import soxr
from lhotse import FeatureExtractor
from lhotse.cut import Cut, MixedCut, PaddingCut
from lhotse.features.base import create_default_feature_extractor
from lhotse.utils import LOG_EPSILON, compute_num_frames

from espresso_ext.data.samples import mix_down, scale_problem
from espresso_ext.datamodule.arrange import plain_tracks, reference_of
from espresso_ext.runtime.errors import EspressoError, reading

RATE, FRAME_SHIFT, WINDOW = 16000, 0.01, 400
_extractor = cache(create_default_feature_extractor)


def load_features(cut: Cut, on_the_fly: bool) -> np.ndarray:
    """[frames, dim] features. Those computed on the fly equal those of `dump_features.py --encoder fbank`."""
    with reading(f"the {'audio' if on_the_fly else 'features'} of cut {cut.id}", "Restore it, or remove the cut."):
        features = _fbank(cut) if on_the_fly else _stored(cut)
    if not np.isfinite(features).all():
        raise EspressoError(f"cut {cut.id}: its features hold NaN or infinity.", "Check its audio, or remove the cut.")
    return features


def count_frames(cut: Cut) -> int:
    """The number of filterbank frames. As in our stores, a cut that is shorter than one window has none."""
    return compute_num_frames(cut.duration, FRAME_SHIFT, RATE) if cut.duration * RATE >= WINDOW else 0


def _fbank(cut: Cut) -> np.ndarray:
    if not cut.has_recording:
        raise EspressoError(f"cut {cut.id} has no recording.", "Attach one, or give --on-the-fly-feats false.")
    samples = cut.load_audio().astype(np.float32).T
    if problem := scale_problem(samples):
        raise EspressoError(f"cut {cut.id}: its samples {problem}.", "Correct its audio, or remove the cut.")
    wave = mix_down(samples)
    wave = wave if cut.sampling_rate == RATE else soxr.resample(wave, cut.sampling_rate, RATE)
    frames = compute_num_frames(len(wave) / RATE, FRAME_SHIFT, RATE)
    return _extractor("kaldi-fbank").extract(np.pad(wave, (0, max(WINDOW - len(wave), 0))), RATE)[:frames]


def _stored(cut: Cut) -> np.ndarray:
    """The same as `cut.load_features()`, which is slower because it copies the whole array for each track."""
    if not isinstance(cut, MixedCut):
        if not cut.has_features:
            raise EspressoError(
                f"cut {cut.id} has no stored features, or none for its context.", "Give --on-the-fly-feats true."
            )
        return cut.load_features().astype(np.float32, copy=False)
    tracks = [each for each in cut.tracks if not each.mute and not isinstance(each.cut, PaddingCut)]
    loaded = [_stored(each.cut) for each in tracks]
    if len({each.shape[1:] for each in loaded}) > 1:
        sizes = ", ".join(f"{track.cut.id} has {each.shape[1]}" for track, each in zip(tracks, loaded, strict=True))
        raise EspressoError(
            f"features of different dimensions cannot be joined: {sizes}.", "Compute all features in the same way."
        )
    reference = loaded[reference_of(tracks)]
    features, end = np.full((cut.num_frames, cut.num_features), LOG_EPSILON, np.float32), 0
    for track, own in zip(tracks, loaded, strict=True):
        start = compute_num_frames(track.offset, cut.frame_shift, cut.sampling_rate)
        place = features[start : start + len(own)]
        if start >= end and track.snr is None:
            place[:] = own[: len(place)]
        else:
            extractor = _extractor(next(plain_tracks(cut)).cut.features_type)
            place[:] = extractor.mix(place, own[: len(place)], _gain(extractor, reference, own, track.snr))
        end = max(end, start + len(own))
    return features


def _gain(extractor: FeatureExtractor, speech: np.ndarray, noise: np.ndarray, snr: float | None) -> float:
    energy = 0 if snr is None else extractor.compute_energy(noise) * 10 ** (snr / 10)
    return extractor.compute_energy(speech) / energy if energy > 0 else 1
