"""Reading fairseq's checkpoints, and WavLM's similar ones, under transformers' names. fairseq itself is not needed."""

import re
from pathlib import Path
from typing import Any

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.expressions import parse_expression
from espresso_ext.runtime.pickles import load_torch, plain

_CONVS = "[(512, 10, 5)] + [(512, 3, 2)] * 4 + [(512, 2, 2)] * 2"
_SUPPORTED = {
    "activation_fn": "gelu",
    "layer_type": "transformer",
    "quantize_input": False,
    "conv_pos_batch_norm": False,
}
_RENAMES = {
    r"^w2v_encoder\.w2v_model\.": "",
    r"(conv_layers\.\d+)\.0\.": r"\1.conv.",
    r"(conv_layers\.\d+)\.2(\.1)?\.": r"\1.layer_norm.",
    r"^layer_norm\.": "feature_projection.layer_norm.",
    r"^post_extract_proj\.": "feature_projection.projection.",
    r"pos_conv\.(\d+)\.0\.": r"pos_conv_embed.layers.\1.conv.",
    r"pos_conv\.0\.": "pos_conv_embed.conv.",
    "relative_attention_bias": "rel_attn_embed",
    "grep_linear": "gru_rel_pos_linear",
    "grep_a": "gru_rel_pos_const",
}
BLOCK_RENAMES = {
    r"\.self_attn\.": ".attention.",
    r"\.self_attn_layer_norm\.": ".layer_norm.",
    r"\.fc1\.": ".feed_forward.intermediate_dense.",
    r"\.fc2\.": ".feed_forward.output_dense.",
}


def renamed(tensors: dict[str, Any], renames: dict[str, str]) -> dict[str, Any]:
    """The tensors, with each regular expression in `renames` replaced in their names."""
    for pattern, replacement in renames.items():
        tensors = {re.sub(pattern, replacement, key): value for key, value in tensors.items()}
    return tensors


def read_tensors(path: Path) -> dict[str, Any]:
    return renamed(load_torch(path)["model"], _RENAMES | BLOCK_RENAMES)


def read_config(path: Path) -> tuple[dict[str, Any], int, bool]:
    """The config as transformers would have it, the sample rate, and whether waveforms are normalised."""
    stored = load_torch(path)
    names = renamed(stored["model"], _RENAMES) if isinstance(stored.get("model"), dict) else {}
    if "feature_extractor.conv_layers.0.conv.weight" not in names or "encoder.layers.0.fc1.weight" not in names:
        raise EspressoError(
            f"{path} is not a fairseq checkpoint of wav2vec 2.0, HuBERT, WavLM or data2vec.",
            "Give one of those, or the whole folder of a transformers model.",
        )
    model, task = _settings(stored)
    if any(key.startswith("w2v_encoder.") for key in stored["model"]):
        # A fine-tuned model holds the settings of its pre-trained encoder, or names the file that has them.
        source = Path(str(model.get("w2v_path")))
        if not model.get("w2v_args") and not source.is_file():
            raise EspressoError(
                f"{path} has no w2v_args, and the pre-trained model that it names, {source}, is missing.",
                "Put that file back, because only it has the encoder's settings.",
            )
        inner = model.get("w2v_args")
        model, pretraining = _settings({"cfg": inner} if inner else load_torch(source))
        task = pretraining | task
    for key, value in _SUPPORTED.items():
        if model.get(key, value) != value:
            raise EspressoError(f"{path} has {key} = {model[key]}.", f"Give a model with {key} = {value}.")
    if "encoder_attention_heads" not in model:
        raise EspressoError(f"{path} has weights, but no settings.", "Give the checkpoint as fairseq saved it.")
    _, kernels, strides = zip(
        *parse_expression(model.get("conv_feature_layers", _CONVS), f"{path}: conv_feature_layers"), strict=True
    )
    config = {
        "model_type": "wav2vec2",
        "hidden_size": names["encoder.layers.0.fc1.weight"].shape[1],
        "num_hidden_layers": sum(key.startswith("encoder.layers.") and key.endswith("fc1.weight") for key in names),
        "num_attention_heads": model["encoder_attention_heads"],
        "conv_kernel": kernels,
        "conv_stride": strides,
        "feat_extract_norm": "layer" if model.get("extractor_mode") == "layer_norm" else "group",
        "do_stable_layer_norm": model.get("layer_norm_first", False),
        "projects": "feature_projection.projection.weight" in names,
        "layer_norm_eps": 1e-5,
        "max_bucket_distance": model.get("max_distance"),
    }
    rate = task.get("sample_rate")
    return config, rate if isinstance(rate, int) else 16000, task.get("normalize") is True


def _settings(stored: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's settings and the task's. Older files, and WavLM's, have one flat set for both."""
    settings = plain(stored.get("cfg") or stored.get("args")) or {}
    if isinstance(settings.get("model"), dict):
        return settings["model"], settings.get("task") or {}
    return settings, settings
