"""Checkpoints of fairseq's own models, in each way that its releases have stored their settings."""

import argparse
import re
from dataclasses import asdict

import numpy as np
import pytest
import soundfile
import torch
from fairseq.data import Dictionary
from fairseq.examples.data2vec.models.data2vec_audio import Data2VecAudioConfig, Data2VecAudioModel
from fairseq.models.hubert import HubertConfig, HubertModel
from fairseq.models.wav2vec import Wav2Vec2Config, Wav2Vec2Model
from omegaconf import OmegaConf
from support import make_data_dir, noise, refusal, relative_error, run, tiny_model

from espresso_ext import EspressoError, open_store
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.model_loading import load_encoder

CPU = torch.device("cpu")
SIZES = {"encoder_layers": 3, "encoder_embed_dim": 48, "encoder_ffn_embed_dim": 80, "encoder_attention_heads": 2}
SIZES |= {"conv_feature_layers": "[(32,10,5)] + [(32,3,2)] * 4 + [(32,2,2)] * 2", "conv_pos": 16, "conv_pos_groups": 2}
LARGE = {"extractor_mode": "layer_norm", "layer_norm_first": True, "conv_bias": True}
KINDS = {
    "base": (Wav2Vec2Config, Wav2Vec2Model, {"encoder_embed_dim": 32}),
    "large": (Wav2Vec2Config, Wav2Vec2Model, LARGE | {"quantize_targets": True}),
    "hubert": (
        HubertConfig,
        lambda c: HubertModel(c, argparse.Namespace(sample_rate=16000), [None]),
        {"label_rate": 50},
    ),
    "data2vec": (Data2VecAudioConfig, Data2VecAudioModel, {"extractor_mode": "layer_norm", "pos_conv_depth": 3}),
}


def build(kind):
    config_class, model_class, changes = KINDS[kind]
    torch.manual_seed(0)
    config = config_class(**SIZES | changes)
    model = model_class(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += (0.2 if parameter.ndim == 1 else 0.03) * torch.randn_like(parameter)
    return model, {key: v for key, v in asdict(config).items() if not str(v).startswith("${")}


def save(file, model, settings, normalize, style):
    cfg, state = {"model": settings, "task": {"normalize": normalize}}, model.state_dict()
    flat = argparse.Namespace(**settings, normalize=normalize)
    if "tuned" in style:
        inner = flat if "old" in style else OmegaConf.create(cfg)
        cfg = {"model": {"w2v_path": "/gone.pt", "w2v_args": inner}, "task": {"normalize": normalize}}
        flat = argparse.Namespace(**cfg["model"], normalize=normalize)
        state = {f"w2v_encoder.w2v_model.{key}": value for key, value in state.items()}
    stored = (
        {"args": flat}
        if "old" in style
        else {"args": None, "cfg": OmegaConf.create(cfg) if style == "omegaconf" else cfg}
    )
    stored |= {"model": state, "task_state": {"dictionaries": [Dictionary()]}, "extra_state": {"best": np.float64(1)}}
    torch.save(stored, file, _use_new_zipfile_serialization="old" not in style)
    return file


@torch.inference_mode()
def block_output(model, layer, wave, normalize):
    source = torch.from_numpy(wave)
    source = (torch.nn.functional.layer_norm(source, source.shape) if normalize else source)[None]
    if isinstance(model, HubertModel):
        return model.extract_features(source, output_layer=layer)[0][0].numpy()
    return model(source, mask=False, features_only=True, layer=layer - 1)["x"][0].numpy()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("style", ["dict", "omegaconf", "old", "tuned", "old tuned"])
def test_features_match_fairseq(tmp_path, kind, style):
    (model, settings), normalize = build(kind), kind in ("large", "data2vec")
    checkpoint = Checkpoint.open(str(save(tmp_path / "model.pt", model, settings, normalize, style)))
    waves = [noise(16_400), 0.02 * noise(9000)]
    for layer in (1, 2, 3):
        for features, wave in zip(load_encoder(checkpoint, layer, "fp32", CPU)(waves), waves, strict=True):
            assert relative_error(features, block_output(model, layer, wave, normalize)) < 1e-4


def test_wavlms_own_file_gives_the_features_of_its_transformers_folder(tmp_path):
    state = tiny_model(tmp_path, "WavLMModel", normalize=False, max_bucket_distance=90).state_dict()
    renames = {
        r"(conv_layers\.\d)\.conv": r"\1.0",
        r"(conv_layers\.0)\.layer_norm": r"\1.2",
        "feature_projection.layer_norm": "layer_norm",
        "feature_projection.projection": "post_extract_proj",
        "pos_conv_embed.conv": "pos_conv.0",
        r"(\.layers\.\d)\.layer_norm": r"\1.self_attn_layer_norm",
        r"\.attention\.": ".self_attn.",
        "rel_attn_embed": "relative_attention_bias",
        "gru_rel_pos_linear": "grep_linear",
        "gru_rel_pos_const": "grep_a",
        "feed_forward.intermediate_dense": "fc1",
        "feed_forward.output_dense": "fc2",
    }
    for old, new in renames.items():
        state = {re.sub(old, new, key): value for key, value in state.items()}
    torch.save({"cfg": SIZES | {"max_distance": 90, "normalize": False}, "model": state}, tmp_path / "WavLM.pt")
    found = [
        load_encoder(Checkpoint.open(str(tmp_path / name)), 3, "fp32", CPU)([noise(50_000)])
        for name in ("", "WavLM.pt")
    ]
    np.testing.assert_allclose(found[0][0], found[1][0], atol=1e-5)


def test_what_cannot_be_run_faithfully_is_refused(tmp_path):
    model, settings = build("base")
    with pytest.raises(EspressoError, match="layer_type = conformer"):
        Checkpoint.open(str(save(tmp_path / "a.pt", model, settings | {"layer_type": "conformer"}, False, "dict")))
    with pytest.raises(EspressoError, match="not a number or a list"):
        Checkpoint.open(str(save(tmp_path / "b.pt", model, settings | {"conv_feature_layers": "exit()"}, False, "old")))


def test_the_drop_in_counts_from_0_and_feeds_the_repcodec_drop_in(tmp_path):
    (model, settings), data, out = (
        build("large"),
        make_data_dir(tmp_path / "data", [9000, 20_000, 300]),
        tmp_path / "out",
    )
    (data / "train.tsv").write_text(f"{data}\n1.wav\t20000\n2.wav\t300\n0.wav\t9000\n")
    (data / "train.wrd").write_text("A\nB\nC\n")
    file = save(tmp_path / "model.pt", model, settings, True, "dict")
    dump = [
        "steps/compat/wav2vec_extract_features.py",
        data,
        "--split",
        "train",
        "--save-dir",
        out,
        "--checkpoint",
        file,
    ]
    assert "no layer 14" in refusal(*dump)
    assert "too short for one frame, and kept with none: 2.wav" in run(*dump, "--layer", 1).stderr
    expected = [block_output(model, 2, soundfile.read(data / f"{n}.wav", dtype="float32")[0], True) for n in (1, 0)]
    assert relative_error(np.load(out / "train.npy"), np.concatenate(expected)) < 1e-4
    assert (out / "train.lengths").read_text() == "62\n0\n27\n"
    assert sorted(file.name for file in out.glob("[!.]*")) == ["train.lengths", "train.npy", "train.tsv", "train.wrd"]

    run("steps/train_quantizer.py", "--type", "repcodec", "--codebook-size", 8, "--steps", 2, out, tmp_path / "q")
    run("steps/compat/repcodec_tokenize.py", out, "--model", tmp_path / "q", "--tsv_path", out / "train.tsv", cwd=out)
    root, *rows = (out / "tokens").read_text().splitlines()
    lengths = {name: len(codes.split()) for name, codes in (row.split("\t") for row in rows)}
    assert root == str(data) and list(lengths.items()) == list(open_store(out).lengths().items())
