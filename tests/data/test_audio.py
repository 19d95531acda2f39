import io
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import av
import numpy as np
import pytest
import soundfile
from support import make_data_dir, noise, run

from espresso_ext.data import audio as audio_module
from espresso_ext.data.audio import Audio, BadAudio
from espresso_ext.data.datadir import DataDir
from espresso_ext.data.pauses import split_at_pauses
from espresso_ext.data.tools.flac import write_flac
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
    ("source", "problem"),
    [("/no/such.wav", "is missing"), ("a" * 300, "is missing"), (__file__, "not audio"), ("false | cat |", "status 1")],
)
def test_unreadable_audio_names_the_utterance(source, problem):
    with pytest.raises(BadAudio, match=f"utterance u7: .*{problem}"):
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


class Pipe(io.BytesIO):
    """An encoder cannot go back in a pipe to write the length into its header."""

    def seekable(self):
        return False


def encode(file, container, codec, rate=48000, seconds=4.0, piped=False, jump=0, silence=0.0):
    """Write noise with FFmpeg's encoder. The timestamps skip `jump` seconds half way."""
    wave = np.concatenate([np.zeros(round(silence * rate), np.float32), noise(round(seconds * rate))])
    with av.open(written := Pipe() if piped else io.BytesIO(), "w", container) as output:
        stream = output.add_stream(codec, rate, layout="mono", bit_rate=64000 if codec != "libmp3lame" else 0)
        if codec == "libmp3lame":
            stream.codec_context.options = {"flags": "+qscale", "global_quality": "472"}  # A variable bit rate.
        frame = av.AudioFrame.from_ndarray(wave[None], "flt", "mono")
        frame.rate, frame.pts = rate, 0
        packets = [*stream.encode(frame), *stream.encode(None)]
        for packet in packets[len(packets) // 2 :] if jump else ():
            packet.pts = packet.dts = packet.pts + round(jump / packet.time_base)
        output.mux(packets)
    file.write_bytes(written.getvalue())
    return str(file)


FORMATS = [
    ("wav", "pcm_s24le", 44100),
    ("wav", "pcm_mulaw", 8000),
    ("wav", "adpcm_ima_wav", 16000),
    ("wav", "adpcm_ms", 16000),
    ("aiff", "pcm_s16be", 16000),
    ("flac", "flac", 16000),
    ("ogg", "flac", 16000),
    ("mp3", "libmp3lame", 44100),
    ("mp3", "libmp3lame", 16000),
    ("mp2", "mp2", 48000),
    ("ogg", "libopus", 16000),
    ("webm", "libopus", 48000),
    ("mp4", "aac", 44100),
    ("mp4", "alac", 16000),
    ("adts", "aac", 16000),
    ("mpegts", "aac", 48000),
    ("matroska", "flac", 16000),
    ("caf", "alac", 16000),
    ("asf", "wmav2", 44100),
    ("ac3", "ac3", 48000),
    ("wv", "wavpack", 16000),
    ("tta", "tta", 16000),
]
NO_LENGTH = ("mp2", "adts", "mpegts", "ac3")


def assert_segments_are_slices(source, rate):
    whole = Audio("u", source).read(rate)
    assert len(whole) / rate == pytest.approx(4, abs=0.15) and whole.std() > 0.3 * noise(1000).std()
    spans = [sorted(pair) for pair in np.random.default_rng(0).choice(len(whole), (30, 2), replace=False).tolist()]
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda span: Audio("u", source, span[0] / rate, span[1] / rate).read(rate), spans)
    for (start, end), segment in zip(spans, found, strict=True):
        np.testing.assert_array_equal(segment, whole[start:end])


@pytest.mark.parametrize(("container", "codec", "rate"), FORMATS)
def test_random_segments_equal_slices_of_the_whole(tmp_path, container, codec, rate):
    assert_segments_are_slices(encode(tmp_path / "-a: b", container, codec, rate), rate)


@pytest.mark.parametrize("kind", ["OGG VORBIS", "NIST PCM_16", "AU ULAW", "W64 FLOAT", "RF64 PCM_32", "WAV GSM610"])
def test_random_segments_of_libsndfiles_formats_equal_slices_of_the_whole(tmp_path, kind):
    soundfile.write(tmp_path / "a", noise(32000), 8000, kind.split()[1], format=kind.split()[0])
    assert_segments_are_slices(str(tmp_path / "a"), 8000)


@pytest.mark.parametrize(("container", "codec", "rate"), [each for each in FORMATS if each[0] not in NO_LENGTH])
def test_a_cut_file_is_refused_if_its_format_states_a_length(tmp_path, container, codec, rate):
    source = encode(file := tmp_path / "a", container, codec, rate)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(EspressoError, match="is truncated"):
        Audio("u", source).read(rate)


@pytest.mark.parametrize("silence", [0, 0.5])
def test_an_mp3_without_a_length_header_is_read_whole(tmp_path, silence):
    source = encode(tmp_path / "a.mp3", "mp3", "libmp3lame", 44100, piped=True, silence=silence)
    assert b"Xing" not in (tmp_path / "a.mp3").read_bytes()
    assert 0 <= Audio("u", source).duration() - 4 - silence < 0.06  # The encoder's delay and padding stay.


@pytest.mark.parametrize("source", ["{}", "cat {} |"])
def test_a_flac_without_a_length_is_read_whole(tmp_path, source):
    file = encode(tmp_path / "a.flac", "flac", "flac", piped=True)
    np.testing.assert_allclose(Audio("u", source.format(file)).read(48000), noise(4 * 48000), atol=1e-4)


def test_a_wav_whose_recorder_was_cut_off_is_read_whole(tmp_path):
    soundfile.write(file := tmp_path / "a.wav", noise(16000), 16000)
    expected = soundfile.read(file, dtype="float32")[0]
    file.write_bytes(file.read_bytes()[:40] + bytes(4) + file.read_bytes()[44:])
    np.testing.assert_array_equal(Audio("u", str(file)).read(16000), expected)


@pytest.mark.parametrize("container", ["ogg", "webm"])
def test_a_jump_in_the_timestamps_is_ignored(tmp_path, container):
    source = encode(tmp_path / "a", container, "libopus", jump=3)
    assert Audio("u", source).duration() == pytest.approx(4, abs=0.03)


def test_a_recording_is_read_from_a_kaldi_archive(tmp_path):
    waves, archive = {}, b""
    for samples in (3000, 5000, 4000):
        soundfile.write(wav := io.BytesIO(), noise(samples, samples), 16000, format="WAV")
        archive += f"u{samples} ".encode()
        waves[len(archive)] = soundfile.read(io.BytesIO(wav.getvalue()), dtype="float32")[0]
        archive += wav.getvalue()
    (tmp_path / "audio.ark").write_bytes(archive)
    for offset, wave in waves.items():
        np.testing.assert_array_equal(Audio("u", f"{tmp_path}/audio.ark:{offset}").read(16000), wave)
    with pytest.raises(EspressoError, match="not the start of a PCM recording"):
        Audio("u", f"{tmp_path}/audio.ark:50").read(16000)


def test_a_recording_is_decoded_once_for_all_its_segments_until_it_changes(tmp_path, monkeypatch):
    calls, decode = [], audio_module._decode
    monkeypatch.setattr(audio_module, "_decode", lambda *given: calls.append(1) or decode(*given))
    source = encode(tmp_path / "a.mp3", "mp3", "libmp3lame")
    assert [len(Audio("u", source, start, start + 1).read(8000)) for start in (2, 0, 1)] == [8000] * 3 and calls == [1]
    assert Audio("u", encode(tmp_path / "a.mp3", "mp3", "libmp3lame", seconds=1)).duration() == 1


def test_joined_mp3s_are_read_whole_unless_their_rates_differ(tmp_path, capfd):
    for rate in (16000, 44100):
        encode(tmp_path / str(rate), "mp3", "libmp3lame", rate, seconds=1)
    (tmp_path / "same").write_bytes((tmp_path / "16000").read_bytes() * 3)
    assert Audio("u", str(tmp_path / "same")).duration() == pytest.approx(3.15, abs=0.15) and not capfd.readouterr().err
    with pytest.raises(EspressoError, match="changes its sample rate"):
        Audio("u", f"cat {tmp_path}/16000 {tmp_path}/44100 |").duration()


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("source", ["{}", "cat {} |", "cat {} || true |"])
def test_a_full_temporary_disk_is_not_the_recordings_fault(tmp_path, source):
    audio = Audio("u", source.format(encode(tmp_path / "a.m4a", "mp4", "aac")))
    with room_for(10_000), pytest.raises(EspressoError, match="has no room for the decoded copy") as caught:
        audio.read(16000)
    assert not isinstance(caught.value, BadAudio) and audio.duration() == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize("lacking", [1, 100, 20_000])
def test_a_flac_copy_that_does_not_fit_the_disk_is_an_error(tmp_path, lacking):
    soundfile.write(tmp_path / "a.wav", noise(20_000), 16000)
    call = (tmp_path / "a.flac", [Audio("u", str(tmp_path / "a.wav"))], 16000)
    assert write_flac(*call) == [20_000]
    with room_for(call[0].stat().st_size - lacking), pytest.raises(EspressoError, match="could not be written whole"):
        write_flac(*call)
