import numpy as np
import pytest
import soundfile
import torch
import transformers
from support import PRETRAINED, noise, relative_error, tiny_model

from espresso_ext.compute import backends
from espresso_ext.encoders.checkpoints import transformers_files
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.model_loading import load_encoder, load_fastest, mean_cosine
from espresso_ext.encoders.running import encode_all

CPU = torch.device("cpu")
PRE_NORM = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
MODELS = {
    "base": {},
    "base with CTC head": {"kind": "Wav2Vec2ForCTC", "normalize": False, "conv_bias": True},
    "large and XLS-R": {"kind": "Wav2Vec2ForPreTraining", **PRE_NORM},
    "HuBERT": {"kind": "HubertModel", "feat_proj_layer_norm": False},
    "WavLM base": {"kind": "WavLMModel", "num_buckets": 32, "max_bucket_distance": 200},
    "WavLM large": {"kind": "WavLMForCTC", **PRE_NORM},
    "data2vec": {"kind": "Data2VecAudioForCTC", "num_conv_pos_embeddings": 3, "conv_pos_kernel_size": 19},
}


@torch.inference_mode()
def block_output(model, layer, wave, normalize=True):
    seen = []
    hook = model.encoder.layers[layer - 1].register_forward_hook(lambda module, inputs, output: seen.append(output))
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize)
    model(extractor(wave, sampling_rate=16000, return_tensors="pt").input_values)
    hook.remove()
    return (seen[0][0] if isinstance(seen[0], tuple) else seen[0])[0].numpy()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("back_end", ["auto", "torch"])
def test_features_match_transformers(tmp_path, name, back_end, monkeypatch):
    monkeypatch.setenv(backends.BACK_END, back_end)
    model, checkpoint = tiny_model(tmp_path, **MODELS[name]), Checkpoint.open(str(tmp_path))
    waves = [noise(length, length) + 0.05 for length in (400, 719, 720, 16000, 170_001)]
    for layer in (1, 2, 3):
        found = load_encoder(checkpoint, layer, "fp32", CPU)(waves)
        for features, wave in zip(found, waves, strict=True):
            assert relative_error(features, block_output(model, layer, wave, checkpoint.normalize)) < 1e-4


def test_older_pytorch_weights_load_too(tmp_path):
    model = tiny_model(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    state = {key.replace("parametrizations.weight.original0", "weight_g"): v for key, v in model.state_dict().items()}
    state = {key.replace("parametrizations.weight.original1", "weight_v"): v for key, v in state.items()}
    torch.save(state, tmp_path / "pytorch_model.bin")
    [found] = load_encoder(Checkpoint.open(str(tmp_path)), 2, "fp32", CPU)([noise(5000)])
    assert relative_error(found, block_output(model, 2, noise(5000))) < 1e-4


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_an_utterance_does_not_depend_on_its_neighbours(tiny_encoder, precision):
    encoder = load_encoder(Checkpoint.open(str(tiny_encoder)), 3, precision, CPU)
    lengths = [0, 399, 400, 9000, 120_000, 3, 250_000, 700, 64_000, 333_333]
    waves = [noise(length, length) * (1 + length % 7) for length in lengths]
    together, backwards = list(encode_all(encoder, waves)), list(encode_all(encoder, waves[::-1]))[::-1]
    for length, wave, first, second in zip(lengths, waves, together, backwards, strict=True):
        [alone] = encode_all(encoder, [wave])
        assert alone.shape == (max(0, (length - 400) // 320 + 1), 48)
        tolerance = 0 if encoder.ops.name == "native" else 1e-4 if precision == "fp32" else 0.1
        np.testing.assert_allclose(first, alone, rtol=0, atol=tolerance)
        np.testing.assert_allclose(second, alone, rtol=0, atol=tolerance)


def test_auto_takes_bf16_only_if_it_is_faster_and_close(tiny_encoder, monkeypatch):
    def chosen(bf16_rate, least_cosine):
        monkeypatch.setattr(backends, "_processor_rate", lambda precision: bf16_rate if precision == "bf16" else 1)
        monkeypatch.setattr("espresso_ext.encoders.model_loading.MIN_COSINE", least_cosine)
        return load_fastest(Checkpoint.open(str(tiny_encoder)), 2, CPU, [noise(8000)]).ops.precision

    assert [chosen(2, 0.999), chosen(0.1, 0.999), chosen(2, 0.9999999)] == ["bf16", "fp32", "fp32"]


def test_auto_reads_each_weight_once_for_a_card(tiny_encoder, monkeypatch):
    checkpoint, reads = Checkpoint.open(str(tiny_encoder)), []
    readers = checkpoint.tensors()
    counted = {name: lambda name=name: reads.append(name) or readers[name]() for name in readers}
    monkeypatch.setattr(transformers_files, "read_tensors", lambda file: reads.append(file) or counted)
    monkeypatch.setattr("espresso_ext.encoders.model_loading.bf16_is_faster", lambda device: True)
    model = load_fastest(checkpoint, 2, torch.device("meta"), [])
    assert len(reads) == len(set(reads)) > 30 and not model.checkpoint.readers


def test_the_pretrained_model_matches_transformers_on_speech(an4):
    waves = [soundfile.read(file, dtype="float32")[0] for file in sorted(an4.glob("wav/an4_clstk/*/cen1*"))[:3]]
    model = transformers.Wav2Vec2Model.from_pretrained(PRETRAINED).eval()
    expected = np.concatenate([block_output(model, 9, wave) for wave in waves])

    def ours(precision):
        return np.concatenate(load_encoder(Checkpoint.open(PRETRAINED), 9, precision, CPU)(waves))

    assert relative_error(ours("fp32"), expected) < 1e-4
    assert mean_cosine(ours("bf16"), expected) > 0.999
    assert mean_cosine(ours("int8"), expected) > 0.995
