"""The table of encoder types. A new type is one module in encoders/models/ and one entry in `KINDS`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from espresso_ext.encoders.checkpoints.fairseq_files import BLOCK_RENAMES


@dataclass(frozen=True)
class Kind:
    """How to run one `model_type` of transformers, and how to read its files under wav2vec 2.0's names.

    Every config must end up with `hidden_size`, `num_hidden_layers` and `conv_stride`, whose product is the samples
    from one frame to the next. `Block` also reads `num_attention_heads`, `do_stable_layer_norm` and `layer_norm_eps`.
    """

    class_path: str
    """`module:Class` of its `EncoderModel`. The class is imported only when it is needed, because it loads torch."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The values that transformers' config class gives to keys that a config.json leaves out."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """For each setting that its config names differently, our name and its own."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """The settings that follow from its architecture, whatever its config says."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """Regular expressions to replace in the names of its weights."""
    has_audio_config: bool = True
    """Whether its feature extractor says how to prepare the audio. If not, it takes 16 kHz without normalising."""
    requires: Mapping[str, Any] = field(default_factory=dict)
    """The settings of which we run only one value, apart from those that hold for all types."""


FBANK = "fbank"
_WAV2VEC2 = "espresso_ext.encoders.models.wav2vec2:Wav2Vec2"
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

KINDS = {
    "wav2vec2": Kind(_WAV2VEC2, _WAV2VEC2_DEFAULTS),
    "hubert": Kind(_WAV2VEC2, _WAV2VEC2_DEFAULTS | {"feat_proj_layer_norm": True}),
    "wavlm": Kind(_WAV2VEC2, _WAV2VEC2_DEFAULTS | {"num_buckets": 320, "max_bucket_distance": 800}),
    "data2vec-audio": Kind(
        _WAV2VEC2,
        _SHARED_DEFAULTS | {"num_conv_pos_embeddings": 5, "conv_pos_kernel_size": 19},
        fixed={"feat_extract_norm": "layer", "do_stable_layer_norm": False},
    ),
    "whisper": Kind(
        "espresso_ext.encoders.models.whisper:Whisper",
        {
            "d_model": 384,
            "encoder_layers": 4,
            "encoder_attention_heads": 6,
            "num_mel_bins": 80,
            "max_source_positions": 1500,
        },
        keys={
            "hidden_size": "d_model",
            "num_hidden_layers": "encoder_layers",
            "num_attention_heads": "encoder_attention_heads",
        },
        fixed={"conv_stride": [160, 2], "do_stable_layer_norm": True, "layer_norm_eps": 1e-5},
        renames=BLOCK_RENAMES,  # Whisper names the weights of its blocks as fairseq does.
        has_audio_config=False,
    ),
    "wav2vec2-bert": Kind(
        "espresso_ext.encoders.models.w2v_bert:W2vBert",
        {
            "hidden_size": 1024,
            "intermediate_size": 4096,
            "num_hidden_layers": 24,
            "num_attention_heads": 16,
            "layer_norm_eps": 1e-5,
            "left_max_position_embeddings": 64,
        },
        fixed={"conv_stride": [160, 2], "do_stable_layer_norm": False, "max_source_positions": math.inf},
        requires={
            "hidden_act": "swish",
            "position_embeddings_type": "relative_key",
            "feature_projection_input_dim": 160,
        },
        has_audio_config=False,
    ),
    FBANK: Kind("espresso_ext.encoders.models.fbank:FilterBank"),
}
