"""The same samples as a file, a clip of a shard, an array, a batch and a lhotse cut."""

import io

import av
import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from lhotse import Recording
from support import noise

from espresso_ext import Encoder, EspressoError
from espresso_ext.data.audio import Audio, Clip, HeldFile
from espresso_ext.data.samples import mix_down
from espresso_ext.datamodule.features import load_features

WAVE = noise(8000)
INTEGERS = (WAVE * 32768).astype(np.int16)


@pytest.fixture(scope="module")
def encoder():
    return Encoder.load("fbank")


@pytest.fixture(params=["file", "clip", "array", "tensors", "cut"])
def features(request, encoder, tmp_path):
    def of(samples):
        file = tmp_path / "a.wav"
        soundfile.write(file, samples, 16000, "FLOAT" if samples.dtype.kind == "f" else "PCM_32")
        return {
            "file": lambda: encoder(file),
            "clip": lambda: next(encoder.encode_audio([Clip("u", "a.tar#1", file=HeldFile(file.read_bytes()))])),
            "array": lambda: encoder(samples, 16000),
            "tensors": lambda: encoder.encode_batch([torch.from_numpy(samples.T)], rate=16000)[0][0].numpy(),
            "cut": lambda: load_features(Recording.from_file(file).to_cut(), on_the_fly=True),
        }[request.param]()

    return of


def test_channels_in_opposite_phase_give_the_features_of_one(features):
    np.testing.assert_array_equal(features(np.stack([WAVE, -WAVE], 1)), features(WAVE))


@given(st.lists(st.floats(-1, 1, width=16), min_size=2, max_size=8), st.integers(400, 40_000))
def test_no_gain_or_polarity_of_a_channel_cancels_the_sound(gains, length):
    wave = noise(length)
    mixed = mix_down(wave[:, None] * np.float32(gains))
    np.testing.assert_allclose(abs(mixed), abs(wave) * np.abs(gains).mean(), atol=1e-6)


def test_opposite_phase_is_found_under_noise_an_offset_or_in_a_part():
    wave, hiss = noise(8 << 14), noise(8 << 14, 1)
    np.testing.assert_allclose(mix_down(np.stack([wave + 0.5, 0.5 + hiss - wave], 1)), wave - hiss / 2, atol=1e-6)
    edited = np.concatenate([wave[: 5 << 14], -wave[5 << 14 :]])
    np.testing.assert_array_equal(mix_down(np.stack([wave, edited], 1)), wave)


def test_channels_with_a_speaker_each_are_averaged():
    samples = np.stack([noise(50_000, 1), noise(50_000, 2)], 1)
    np.testing.assert_array_equal(mix_down(samples), samples.mean(1))


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (INTEGERS.astype(np.float32), "floats that reach .* 32768"),
        (WAVE * 1000, "floats that reach"),
        ((WAVE * 10).round(), "floats that reach"),
        (INTEGERS.astype(np.int32), "in a 32-bit integer"),
        ((WAVE * 2**23).astype(np.int32), "in a 32-bit integer"),
        (INTEGERS / np.float32(2**30), "divided twice"),
        (np.append(WAVE, np.float32("nan")), "NaN"),
    ],
)
def test_samples_far_outside_their_types_scale_are_refused(features, samples, cause):
    with pytest.raises(EspressoError, match=cause):
        features(samples)


def test_loud_faint_and_silent_audio_is_read(features):
    half_precision = (WAVE * 1e-4).astype(np.float16).astype(np.float32)
    silence_of_24_bits = (WAVE * 30).astype(np.int32) << 8
    for samples in (WAVE / WAVE.std(), WAVE * 1e-5, WAVE * 0, half_precision, silence_of_24_bits):
        assert features(samples).shape == (50, 80)
    np.testing.assert_array_equal(features(INTEGERS.astype(np.int32) << 16), features(INTEGERS / np.float32(32768)))


def test_a_faint_pause_in_a_32_bit_recording_is_read(tmp_path):
    samples = np.concatenate([INTEGERS.astype(np.int32), INTEGERS.astype(np.int32) << 16])
    soundfile.write(tmp_path / "a.wav", samples, 16000, "PCM_32")
    np.testing.assert_array_equal(Audio("u", str(tmp_path / "a.wav"), 0, 0.5).read(16000), INTEGERS / 2**31)


@pytest.mark.parametrize("count", [2, 4, 8, 9])
def test_a_batch_is_never_taken_for_channels(encoder, count):
    waves = [noise(800, seed) for seed in range(count)]
    for batch in (waves, np.stack(waves), torch.tensor(np.stack(waves)), np.stack(waves)[:, None], [WAVE, waves[0]]):
        with pytest.raises(EspressoError, match="use encode_batch"):
            encoder(batch, 16000)


def test_a_rate_is_never_assumed(encoder, tmp_path):
    for call, samples in ((encoder, WAVE), (encoder.encode_batch, [WAVE])):
        with pytest.raises(EspressoError, match="no sample rate"):
            call(samples)
        with pytest.raises(EspressoError, match="in Hz"):
            call(samples, rate=16)
    for name in ("a.sw", "a.ul", "a.al"):
        (tmp_path / name).write_bytes(INTEGERS.tobytes())
        with pytest.raises(EspressoError, match="no header that states its sample rate"):
            encoder(tmp_path / name)


def test_tags_that_are_not_utf_8_do_not_matter(tmp_path):
    with av.open(written := io.BytesIO(), "w", "mp4") as output:
        output.metadata["title"] = "Cafe au lait"
        stream = output.add_stream("alac", 16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(INTEGERS[None], "s16", "mono")
        frame.rate, frame.pts = 16000, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    (tmp_path / "a.m4a").write_bytes(written.getvalue().replace(b"Cafe au", b"Caf\xe9 au"))
    np.testing.assert_array_equal(Audio("u", str(tmp_path / "a.m4a")).read(16000), INTEGERS / 32768)
