import numpy as np
import pytest
import soundfile
import torch
import transformers
from support import noise, relative_error

from espresso_ext.compute.backends import BACK_END
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.model_loading import load_encoder, mean_cosine
from espresso_ext.encoders.running import encode_long

CPU = torch.device("cpu")


@torch.inference_mode()
def block_outputs(encoder, wave):
    """transformers' encoder demands 30 s, so it is told that its table of positions is as long as this audio."""
    extractor = transformers.WhisperFeatureExtractor(encoder.config.num_mel_bins)
    mel = extractor(wave, sampling_rate=16000, padding="do_not_pad", return_tensors="pt").input_features
    table, frames, seen = encoder.embed_positions, mel.shape[2] // 2, []
    encoder.config.max_source_positions = frames
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(table.weight[:frames])
    hooks = [layer.register_forward_hook(lambda _, __, output: seen.append(output)) for layer in encoder.layers]
    encoder(mel)
    encoder.embed_positions = table
    for hook in hooks:
        hook.remove()
    return [(each[0] if isinstance(each, tuple) else each)[0].numpy() for each in seen]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    sizes = {"d_model": 48, "encoder_layers": 3, "decoder_layers": 1, "encoder_ffn_dim": 80, "decoder_ffn_dim": 8}
    torch.manual_seed(0)
    model = transformers.WhisperModel(transformers.WhisperConfig(num_mel_bins=128, init_std=0.2, **sizes))
    model.save_pretrained(folder)
    return model.encoder.eval(), Checkpoint.open(str(folder))


@pytest.mark.parametrize("back_end", ["auto", "torch"])
def test_features_match_transformers(tiny, back_end, monkeypatch):
    monkeypatch.setenv(BACK_END, back_end)
    waves = [noise(length, length) for length in (320, 16_100, 480_000)]
    for layer in (1, 2, 3):
        for features, wave in zip(load_encoder(tiny[1], layer, "fp32", CPU)(waves), waves, strict=True):
            assert relative_error(features, block_outputs(tiny[0], wave)[layer - 1]) < 1e-4


def test_audio_past_30_s_goes_in_windows(tiny):
    lengths = [0, 200, 201, 479, 480, 480_160, 1_000_000]
    features = encode_long(load_encoder(tiny[1], 1, "fp32", CPU), (("u", [noise(length)]) for length in lengths), 100)
    assert [sum(map(len, pieces)) for pieces in features] == [0, 0, 1, 1, 2, 1501, 3125]


def test_the_pretrained_model_matches_transformers_on_speech(an4):
    wave = soundfile.read(sorted(an4.glob("wav/an4_clstk/*/cen1*"))[0], dtype="float32")[0]
    wave, checkpoint = wave[: len(wave) // 320 * 320], Checkpoint.open("openai/whisper-tiny")
    expected = block_outputs(transformers.WhisperModel.from_pretrained(checkpoint.name).encoder.eval(), wave)
    for layer in (1, 2, 4):
        assert relative_error(load_encoder(checkpoint, layer, "fp32", CPU)([wave])[0], expected[layer - 1]) < 1e-4
    assert mean_cosine(np.concatenate(load_encoder(checkpoint, 4, "bf16", CPU)([wave])), expected[3]) > 0.999
