"""Choosing where torch computes."""

import torch

from espresso_ext.errors import EspressoError


def choose_device(name: str) -> torch.device:
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise EspressoError(
            f"--device is {name}, but torch {torch.__version__} sees {torch.cuda.device_count()} GPUs.",
            "Use --device cpu, or a Python with a CUDA build of torch (local/site.example.sh).",
        )
    return device
