import numpy as np
import pytest
import soundfile
from support import make_data_dir, noise, run

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.pauses import split_at_pauses
from espresso_ext.runtime.errors import EspressoError


def tone(rate):
    return 0.4 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_audio_is_mixed_down_and_resampled(tmp_path, rate):
    soundfile.write(tmp_path / "a.flac", np.stack([2 * tone(rate), np.zeros(rate)], axis=1), rate)
    samples = Audio("u", str(tmp_path / "a.flac")).read(16000)
    assert samples.dtype == np.float32 and samples.shape == (16000,)
    np.testing.assert_allclose(samples[200:-200], tone(16000)[200:-200], atol=1e-3)


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3", "AIFF", "AU", "NIST", "W64", "RF64"])
def test_a_truncated_file_is_refused_and_a_whole_one_is_not(tmp_path, kind):
    file = tmp_path / "a.audio"
    soundfile.write(file, noise(64000), 16000, format=kind)
    assert len(Audio("u7", str(file)).read(16000)) == 64000
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(EspressoError, match=r"utterance u7: .*a\.audio is truncated"):
        Audio("u7", str(file)).read(16000)


def test_a_streamed_wav_with_no_length_in_its_header_is_whole(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(1000), 16000)
    wav = (tmp_path / "a.wav").read_bytes()
    (tmp_path / "a.wav").write_bytes(wav[:40] + b"\xff" * 4 + wav[44:])
    assert len(Audio("u", str(tmp_path / "a.wav")).read(16000)) == 1000


def test_segments_of_a_commands_output(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(16000), 16000, "FLOAT")
    source = f"cat '{tmp_path}/a.wav' |"
    np.testing.assert_array_equal(Audio("u", source, 0.25, 1.3).read(16000), noise(16000)[4000:])
    with pytest.raises(EspressoError, match="short of the segment"):
        Audio("u", source, 0.25, 1.6).duration()


@pytest.mark.parametrize(
    ("source", "problem"), [("/no/such.wav", "is missing"), (__file__, "not audio"), ("false | cat |", "status 1")]
)
def test_unreadable_audio_names_the_utterance(source, problem):
    with pytest.raises(EspressoError, match=f"utterance u7: .*{problem}"):
        Audio("u7", source).duration()


def test_speed_perturbation_changes_length_and_pitch(tmp_path):
    data = make_data_dir(tmp_path / "data", [1])
    soundfile.write(data / "0.wav", 0.5 * np.sin(np.arange(16000) * 2 * np.pi * 1000 / 16000), 16000)
    run("utils/perturb_speed.py", data, tmp_path / "sp")
    copies = DataDir(tmp_path / "sp")
    assert copies.validate().startswith("3 utterances") and copies.speakers()["sp0.9-u00"] == "sp0.9-u"
    for key, speed in {"sp0.9-u00": 0.9, "u00": 1, "sp1.1-u00": 1.1}.items():
        wave = copies.audio[key].read(16000)
        assert len(wave) == pytest.approx(16000 / speed, abs=1)
        assert abs(np.fft.rfft(wave, 32000)).argmax() == pytest.approx(2000 * speed, abs=1)


def test_long_audio_is_cut_in_its_pauses_and_nothing_is_lost(tmp_path):
    wave = noise(50 * 8000)
    for second in (3, 17, 31):
        wave[second * 8000 - 2000 : second * 8000 + 2000] = 0
    soundfile.write(tmp_path / "a.wav", wave, 8000, "FLOAT")
    parts = split_at_pauses(Audio("a", str(tmp_path / "a.wav")))
    assert [part.start for part in parts] == pytest.approx([0, 17, 31], abs=0.25)
    np.testing.assert_array_equal(np.concatenate([part.read(8000) for part in parts]), wave)
