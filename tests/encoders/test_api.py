"""`Encoder` and `Tokenizer` as a user's Python calls them, on both back ends."""

import io
import pickle
from functools import partial

import numpy as np
import pytest
import soundfile
import soxr
import torch
from support import make_store, noise
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from espresso_ext import Encoder, EspressoError, EspressoWarning, Tokenizer, fit_quantizer
from espresso_ext.compute.backends import BACK_END
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint

LENGTHS = [9000, 100, 16_000, 0, 400]
WAVES = [noise(length, length) for length in LENGTHS]


@pytest.fixture(autouse=True, params=["auto", "torch"])
def back_end(request, monkeypatch):
    monkeypatch.setenv(BACK_END, request.param)


@pytest.fixture(scope="module")
def quantizer(tmp_path_factory, tiny_encoder):
    folder, spec = tmp_path_factory.mktemp("api"), Checkpoint.open(str(tiny_encoder)).spec(2)
    store = make_store(folder / "feats", {"u": Encoder.load(tiny_encoder, 2)(noise(64_000), 16000)}, **spec.to_dict())
    fit_quantizer(store, "kmeans", codebook_size=12, num_codebooks=2).save(folder / "km")
    return folder / "km"


@pytest.fixture
def tokenizer(quantizer):
    return Tokenizer.load(quantizer)


@pytest.fixture
def encoder(tiny_encoder):
    return Encoder.load(tiny_encoder, layer=2)


def padded(waves, fill=0.0):
    return pad_sequence([torch.from_numpy(wave) for wave in waves], batch_first=True, padding_value=fill)


def assert_batch(found, expected, fill):
    values, counts = found
    assert counts.tolist() == list(map(len, expected)) and counts.dtype == torch.int64
    torch.testing.assert_close(values, padded(expected, fill), atol=1e-4, rtol=0)


def test_every_form_of_batch_gives_each_utterance_its_own_result(tokenizer, encoder, capsys):
    tensors = [torch.from_numpy(wave) for wave in WAVES]
    forms = [
        (padded(WAVES, np.nan), torch.tensor(LENGTHS)),
        (padded(WAVES).double().requires_grad_()[:, None], LENGTHS),
        (padded(WAVES).T.contiguous().T, list(torch.tensor(LENGTHS))),
        (padded(WAVES, np.nan).numpy(), np.array(LENGTHS)),
        (tensors,),
        (list(padded(WAVES)), LENGTHS),
        (WAVES,),
        ([wave.tolist() for wave in WAVES],),
        ([torch.stack([each, each]) for each in tensors],),
    ]
    for pipeline, fill in ((tokenizer, -1), (encoder, 0)):
        expected = [pipeline(wave, 16000) for wave in WAVES]
        assert list(map(len, expected)) == [27, 0, 49, 0, 1]
        for form in forms:
            assert_batch(pipeline.encode_batch(*form, rate=16000), expected, fill)
    assert capsys.readouterr() == ("", "")


def test_integers_other_rates_and_files(encoder, tmp_path):
    integers = (WAVES[0] * 32768).astype(np.int16)
    soundfile.write(tmp_path / "a.flac", integers, 16000)
    assert_batch(encoder.encode_batch(torch.from_numpy(integers)[None], rate=16000), [encoder(tmp_path / "a.flac")], 0)
    expected = [encoder(soxr.resample(wave, 8000, 16000), 16000) for wave in WAVES]
    assert_batch(encoder.encode_batch(padded(WAVES), LENGTHS, rate=8000), expected, 0)


def test_every_form_of_audio_gives_the_files_result_alone_and_in_a_batch_of_mixed_rates(encoder, tmp_path):
    forms, expected = [], []
    for rate, channels in ((16000, 1), (8000, 1), (44100, 2)):
        soundfile.write(file := tmp_path / f"{rate}.flac", noise(channels * rate // 4).reshape(-1, channels), rate)
        samples, content = soundfile.read(file)[0], file.read_bytes()
        forms += [
            (samples, rate),
            content,
            {"array": samples.T, "sampling_rate": rate, "path": "elsewhere.flac"},
            {"bytes": content, "path": "elsewhere.flac"},
            {"bytes": None, "path": str(file)},
        ]
        expected += [encoder(file)] * 5
        with file.open("rb") as opened:
            np.testing.assert_array_equal(encoder(opened), expected[-1])
    for form, frames in zip(forms, expected, strict=True):
        np.testing.assert_allclose(encoder(form), frames, atol=1e-5)
    assert_batch(encoder.encode_batch(forms), expected, 0)
    assert_batch(encoder.encode_batch([forms[0][0], io.BytesIO(content)], rate=16000), [expected[0], expected[-1]], 0)
    waves, rates = [forms[0][0], forms[5][0]], torch.tensor([16000, 8000])
    assert_batch(encoder.encode_batch(padded(waves), [4000, 2000], rate=rates), [expected[0], expected[5]], 0)
    with pytest.raises(EspressoError, match="2 waves and 1 rates"):
        encoder.encode_batch(waves, rate=[16000])


def test_audio_in_a_wrong_form_is_refused(encoder):
    soundfile.write(file := io.BytesIO(), WAVES[2], 16000, format="FLAC")
    file.seek(0, io.SEEK_END)
    for audio, message in [
        (file, r"seek\(0\)"),
        (file.getvalue()[:-999], "(?s)truncated.*whole audio file"),
        (b"some text", "not audio"),
        (io.StringIO("some text"), '"rb"'),
        ({"audio": {}, "text": ""}, "keys are audio, text"),
        ({"array": WAVES[0]}, "no sample rate"),
    ]:
        with pytest.raises(EspressoError, match=message):
            encoder(audio)


def test_moving_to_a_device_and_back(tokenizer):
    expected = tokenizer(WAVES[0], 16000)
    with pytest.raises(EspressoError, match="not a device"):
        tokenizer.to(torch.float16)
    assert tokenizer.to(torch.device("meta")) is tokenizer
    assert tokenizer.encode_batch([torch.from_numpy(WAVES[0])], rate=16000)[0].device.type == "meta"
    np.testing.assert_array_equal(tokenizer.to("cpu")(WAVES[0], 16000), expected)


def test_a_long_utterance_in_a_batch_is_cut_as_it_is_alone(encoder):
    waves = [noise(5000), noise(1_600_321), noise(700)]
    assert_batch(
        encoder.encode_batch(padded(waves), list(map(len, waves)), rate=16000),
        [encoder(wave, 16000) for wave in waves],
        0,
    )


def test_empty_batches(tokenizer):
    for waves, size in (([], 0), (torch.zeros(0, 900), 0), (torch.zeros(3, 0), 3), (torch.zeros(3, 399), 3)):
        codes, counts = tokenizer.encode_batch(waves, rate=16000)
        assert codes.shape == (size, 0, 2) and counts.tolist() == [0] * size


def test_results_can_feed_a_model_in_training_under_autocast(tokenizer, encoder):
    waves = padded(WAVES[:1]).requires_grad_()
    embedding, linear = torch.nn.Embedding(12, 3), torch.nn.Linear(48, 3)
    with torch.autocast("cpu"):
        (codes, _), (frames, _) = tokenizer.encode_batch(waves, rate=16000), encoder.encode_batch(waves, rate=16000)
    assert torch.equal(frames, encoder.encode_batch(waves, rate=16000)[0]) and not frames.requires_grad
    (embedding(codes).sum() + linear(frames).sum()).backward()
    assert embedding.weight.grad.any() and linear.weight.grad.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(900),), "not a batch"),
        ((torch.zeros(2, 2, 900),), "not a batch"),
        (("a.wav",), "a.wav.*not a batch"),
        ((["a.wav"],), "a.wav is missing"),
        (([b"RIFF"], [2]), "only for mono samples"),
        ((torch.zeros(900, 2),), "batch_first"),
        (([0.1, 0.2],), "not a batch"),
        ((torch.zeros(2, 900), 16000), "given by name"),
        ((torch.zeros(2, 900), [900]), "2 waves"),
        ((torch.zeros(2, 900), [900, 901]), "wave 1 has 900 samples"),
        ((torch.zeros(2, 900), torch.tensor([1.0, 0.5])), "whole number of samples"),
        ((torch.zeros(2, 900, dtype=torch.int64),), "Give floats"),
        ((torch.tensor([[0.0], [np.nan]]),), "wave 1 hold NaN"),
    ],
)
def test_a_bad_batch_is_refused(encoder, arguments, message):
    with pytest.raises(EspressoError, match=message):
        encoder.encode_batch(*arguments, rate=16000)


def test_attributes_and_reprs(tokenizer, encoder, tiny_encoder):
    assert (tokenizer.codebook_size, tokenizer.num_codebooks, tokenizer.frame_shift) == (12, 2, 0.02)
    assert (encoder.dim, encoder.frame_shift, encoder.device) == (48, 0.02, torch.device("cpu"))
    name, ending = f"encoder='{tiny_encoder}', layer=2", "frame_shift=0.02, precision='fp32', device='cpu')"
    assert repr(tokenizer) == f"Tokenizer({name}, num_codebooks=2, codebook_size=12, {ending}"
    assert repr(encoder) == f"Encoder({name}, dim=48, {ending}"


def test_fbank_takes_batches_and_warns_of_a_layer():
    with pytest.warns(EspressoWarning, match="fbank has no layers, so layer 3 is ignored"):
        encoder = Encoder.load("fbank", layer=3)
    assert_batch(encoder.encode_batch(padded(WAVES), LENGTHS, rate=16000), [encoder(wave, 16000) for wave in WAVES], 0)


def test_a_pickle_is_small_and_gives_the_same_results(tokenizer, encoder):
    for pipeline in (tokenizer, encoder):
        pickled = pickle.dumps(pipeline)
        assert len(pickled) < 20_000
        np.testing.assert_array_equal(pickle.loads(pickled)(WAVES[0], 16000), pipeline(WAVES[0], 16000))


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
def test_dataloader_workers_tokenize(tokenizer, start):
    expected = tokenizer.encode_batch(WAVES, rate=16000)
    options = {"num_workers": 1, "multiprocessing_context": start, "timeout": 100}
    [found] = DataLoader(WAVES, len(WAVES), collate_fn=partial(tokenizer.encode_batch, rate=16000), **options)
    assert all(map(torch.equal, found, expected))
