"""Reading the folder of a transformers model. transformers itself is not needed."""

from pathlib import Path
from typing import Any

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import read_json

CONFIG = "config.json"
AUDIO_CONFIGS = ("preprocessor_config.json", "processor_config.json")
"""Either of these may say how the audio is prepared. The second is that of newer versions of transformers."""
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
"""In order of preference. An index lists the shards of a large model."""

_SHARED_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-5,
    "conv_dim": [512] * 7,
    "conv_kernel": [10, 3, 3, 3, 3, 2, 2],
    "conv_stride": [5, 2, 2, 2, 2, 2, 2],
    "conv_bias": False,
    "num_conv_pos_embedding_groups": 16,
}
_WAV2VEC2_DEFAULTS = _SHARED_DEFAULTS | {
    "feat_extract_norm": "group",
    "do_stable_layer_norm": False,
    "num_conv_pos_embeddings": 128,
}
DEFAULTS: dict[str, dict[str, Any]] = {
    "wav2vec2": _WAV2VEC2_DEFAULTS,
    "hubert": _WAV2VEC2_DEFAULTS | {"feat_proj_layer_norm": True},
    "wavlm": _WAV2VEC2_DEFAULTS | {"num_buckets": 320, "max_bucket_distance": 800},
    "data2vec-audio": _SHARED_DEFAULTS | {"num_conv_pos_embeddings": 5, "conv_pos_kernel_size": 19},
    "whisper": {
        "d_model": 384,
        "encoder_layers": 4,
        "encoder_attention_heads": 6,
        "num_mel_bins": 80,
        "max_source_positions": 1500,
    },
}
"""For each model type, the values that transformers' config class gives to keys that a config.json leaves out."""
AUDIO_DEFAULTS = {"sampling_rate": 16000, "do_normalize": True}
_SUPPORTED = {
    "hidden_act": "gelu",
    "activation_function": "gelu",
    "feat_extract_activation": "gelu",
    "adapter_attn_dim": None,
    "conv_pos_batch_norm": False,
}


def read_config(folder: Path, name: str) -> dict[str, Any]:
    """The model's config with the defaults filled in, under wav2vec 2.0's names. Refuses a model that we cannot run."""
    config = _read_object(folder / CONFIG)
    kind = str(config.get("model_type"))
    if kind not in DEFAULTS:
        raise EspressoError(f"{name} is a {kind} model.", f"Give a model of one of these types: {', '.join(DEFAULTS)}.")
    for key, value in _SUPPORTED.items():
        if config.get(key, value) != value:
            raise EspressoError(f"{name} has {key} = {config[key]}.", f"Give a model with {key} = {value}.")
    config = DEFAULTS[kind] | config
    if kind == "data2vec-audio":
        config |= {"feat_extract_norm": "layer", "do_stable_layer_norm": False}
    if kind == "whisper":
        config |= {
            "hidden_size": config["d_model"],
            "num_hidden_layers": config["encoder_layers"],
            "num_attention_heads": config["encoder_attention_heads"],
            "conv_stride": [160, 2],
            "do_stable_layer_norm": True,
            "layer_norm_eps": 1e-5,
        }
    return config


def audio_config_files(folder: Path) -> list[Path]:
    """The file with the settings of the model's feature extractor, if the folder has one."""
    return [folder / name for name in AUDIO_CONFIGS if (folder / name).exists()][:1]


def read_audio_config(folder: Path) -> dict[str, Any]:
    """The settings of the model's feature extractor. They are empty if the folder has none."""
    for file in audio_config_files(folder):
        return _read_object(file) if file.name == AUDIO_CONFIGS[0] else _read_object(file).get("feature_extractor", {})
    return {}


def weight_files(folder: Path) -> list[Path]:
    """The files of the preferred complete set of weights. The list is empty if no set is complete."""
    sets = (listed_files(folder / name) for name in WEIGHTS if (folder / name).exists())
    return next((files for files in sets if all(file.exists() for file in files)), [])


def listed_files(file: Path) -> list[Path]:
    """The shards that an index lists. For a file of weights, that file."""
    if file.suffix != ".json":
        return [file]
    return [file.parent / name for name in sorted(set(_read_object(file).get("weight_map", {}).values()))]


def _read_object(file: Path) -> dict[str, Any]:
    value = read_json(file)
    if not isinstance(value, dict):
        raise EspressoError(f"{file} does not hold a JSON object.", "Restore the file, or download the model again.")
    return value
