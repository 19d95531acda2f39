import numpy as np
import pytest
import soundfile
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from support import noise, relative_error, tiny_model

from espresso_ext.compute.backends import BACK_END
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.model_loading import load_encoder, mean_cosine
from espresso_ext.encoders.running import encode_long

CPU = torch.device("cpu")


@torch.inference_mode()
def block_output(model, layer, wave):
    """The frames that transformers does not mask."""
    inputs = transformers.SeamlessM4TFeatureExtractor()(wave, sampling_rate=16000, return_tensors="pt")
    seen = []
    with model.encoder.layers[layer - 1].register_forward_hook(lambda _, __, output: seen.append(output)):
        model(**inputs)
    return (seen[0][0] if isinstance(seen[0], tuple) else seen[0])[inputs.attention_mask.bool()].numpy()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A fine-tuned model, which wraps the encoder and has an adapter after it."""
    folder = tmp_path_factory.mktemp("w2v_bert")
    return tiny_model(folder, "Wav2Vec2BertForCTC", vocab_size=5, add_adapter=True), Checkpoint.open(str(folder))


@pytest.fixture(scope="module")
def first_layer(tiny):
    return load_encoder(tiny[1], 1, "fp32", CPU)


@pytest.mark.parametrize("back_end", ["auto", "torch"])
def test_features_match_transformers(tiny, back_end, monkeypatch):
    """The waves have even and odd numbers of fbank frames. The last starts with digital silence."""
    monkeypatch.setenv(BACK_END, back_end)
    waves = [noise(length, length) + 0.05 for length in (560, 719, 720, 880, 16_000, 40_100)]
    waves[-1][:9000] = 0
    for layer in (1, 3):
        for features, wave in zip(load_encoder(tiny[1], layer, "fp32", CPU)(waves), waves, strict=True):
            assert relative_error(features, block_output(tiny[0], layer, wave)) < 1e-4


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_an_utterance_does_not_depend_on_its_neighbours(tiny, precision):
    model = load_encoder(tiny[1], 3, precision, CPU)
    waves = [noise(length, length) * (1 + length % 7) for length in (0, 559, 560, 9000, 40_000, 3, 720)]
    tolerance = 0 if model.ops.name == "native" else 1e-4 if precision == "fp32" else 0.1
    for wave, found in zip(waves, model(waves), strict=True):
        np.testing.assert_allclose(found, model([wave])[0], rtol=0, atol=tolerance)


def test_silence_and_a_constant_give_the_features_of_zero_input(tiny, first_layer):
    with torch.inference_mode():
        expected = tiny[0](torch.zeros(1, 12, 160), output_hidden_states=True).hidden_states[1][0].numpy()
    for found in first_layer([np.zeros(4200, np.float32), np.full(4200, 0.3, np.float32)]):
        assert relative_error(found, expected) < 1e-4


@given(st.integers(0, 1000) | st.integers(15_500, 50_000))
def test_whole_or_cut_an_utterance_has_a_frame_for_each_pair_of_kaldis(first_layer, length):
    windows = len(range(400, length + 1, 160))  # The ends of Kaldi's windows.
    [frames] = (sum(map(len, pieces)) for pieces in encode_long(first_layer, [("u", [noise(length)])], 1))
    assert frames == first_layer.num_frames(length) == windows // 2


def test_only_the_weights_up_to_the_layer_are_read(tiny, monkeypatch):
    readers = tiny[1].tensors()
    unused = {name: pytest.fail for name in readers if not name.startswith(("feature_", "encoder.layers.0."))}
    monkeypatch.setattr(Checkpoint, "tensors", lambda _: readers | unused)
    assert unused and len(load_encoder(tiny[1], 1, "fp32", CPU).blocks) == 1


@pytest.mark.full
def test_the_pretrained_model_matches_transformers_on_speech(an4, monkeypatch):
    waves = [soundfile.read(file, dtype="float32")[0] for file in sorted(an4.glob("wav/an4_clstk/*/cen1*"))[:2]]
    waves[0] = waves[0][:-160]  # This leaves an odd number of fbank frames.
    checkpoint = Checkpoint.open("facebook/w2v-bert-2.0")
    model = transformers.Wav2Vec2BertModel.from_pretrained(checkpoint.name, num_hidden_layers=16).eval()
    expected = np.concatenate([block_output(model, 16, wave) for wave in waves])
    del model
    for back_end in ("auto", "torch"):
        monkeypatch.setenv(BACK_END, back_end)
        exact = load_encoder(checkpoint, 16, "fp32", CPU)
        for found in (exact(waves), [exact([wave])[0] for wave in waves]):
            assert relative_error(np.concatenate(found), expected) < 1e-4
        del exact
        for precision, least in (("bf16", 0.999), ("int8", 0.995)):
            assert mean_cosine(np.concatenate(load_encoder(checkpoint, 16, precision, CPU)(waves)), expected) > least
