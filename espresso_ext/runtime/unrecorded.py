"""The settings that earlier releases left out of `step.json`, with the values that their absence stands for.

These are facts about stored records, so they must not follow a default when it changes.
"""

from typing import Any

_UNRECORDED: dict[str, dict[str, Any]] = {
    "subset_data_dir": {"count": None},
    "train_lm": {"min_count": 1},
    "dump_features": {"dtype": "float32", "whole_seconds": 100},
    "train_quantizer": {"layout": "residual", "steps": None, "width": None},
    "tokenize_features": {"beam": None, "duration_penalty": 0},
    "tokenize_audio": {"duration_penalty": 0, "whole_seconds": 100},
    "train_am": {
        "am": "tdnn",
        "criterion": "cross_entropy",
        "xent": 1,
        "l2": 5e-5,
        "subsampling": 1,
        "frame_shift": None,
        "codebook_size": None,
        "cmvn": False,
        "specaugment_config": None,
        "chunk_width": None,
        "chunk_left_context": 0,
        "chunk_right_context": 0,
        "label_delay": 0,
        "distillation_layer": None,
        "codebook_loss": "independent",
        "codebook_loss_scale": 0.3,
        "autocast": False,
        "parts": 1,
        "tied": False,
    },
}


def as_first_recorded(step: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as a release that left some out would have recorded them."""
    unrecorded = _UNRECORDED.get(step, {}).items()
    return {name: value for name, value in settings.items() if (name, value) not in unrecorded}
