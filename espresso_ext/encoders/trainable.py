"""Some of an encoder's blocks as a module that can be trained, and the encoder folder that results."""

import re
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import torch
from safetensors.torch import save
from torch import Tensor, nn

from espresso_ext.compute.packing import Packing
from espresso_ext.compute.training_ops import TrainingOps
from espresso_ext.encoders.checkpoints import transformers_files
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.models.transformer import Weights
from espresso_ext.runtime.files import read_json, write_json


class TrainableBlocks(nn.Module):
    """The blocks with these `numbers`, counted from 0. They run the same code as when features are dumped."""

    def __init__(self, checkpoint: Checkpoint, numbers: range, dropout: float = 0.0) -> None:
        super().__init__()
        self.checkpoint, self.numbers, self.dropout = checkpoint, numbers, dropout
        readers = checkpoint.tensors()
        self.names = sorted(name for name in readers if _block_of(name) in numbers)
        self.weights = nn.ParameterList(readers[name]() for name in self.names)
        self._frozen = {name: cache(read) for name, read in readers.items()}

    def forward(self, frames: Tensor, lengths: list[int]) -> Tensor:
        """From the [rows, dim] input of the first block to the output of the last. The utterances lie end to end."""
        device = frames.device
        precision = "bf16" if torch.is_autocast_enabled(device.type) else "fp32"
        ops = TrainingOps(precision, device, self.dropout if self.training else 0)
        readers = self._frozen | {name: weight.float for name, weight in zip(self.names, self.weights, strict=True)}
        weights, packing = Weights(replace(self.checkpoint, readers=readers), ops), Packing(lengths, device)
        with torch.autocast(device.type, enabled=False):
            # A block copies and joins its weights, so it is made anew after each update.
            for block in resolve_name(self.checkpoint.kind.class_path).make_blocks(weights, self.numbers):
                frames = block(frames, packing)
        return frames

    def save_encoder(self, folder: Path) -> None:
        """Write a transformers folder that ends with these blocks. Later blocks and any CTC head no longer fit them."""
        source, depth = self.checkpoint.files[0].parent, self.numbers.stop
        trained, tensors = dict(zip(self.names, self.weights, strict=True)), {}
        for file in self.checkpoint.files:
            for name, read in transformers_files.read_tensors(file).items():
                [ours] = self.checkpoint.renamed({name: None})
                if _block_of(ours) < depth and not ours.startswith("lm_head."):
                    tensors[name] = trained[ours].detach().cpu() if ours in trained else read()
        # safetensors' own `save_file` would let only the owner read the file.
        (folder / transformers_files.WEIGHTS[0]).write_bytes(save(tensors, {"format": "pt"}))
        config = read_json(source / transformers_files.CONFIG)
        config = {key: value for key, value in config.items() if key not in ("architectures", "dtype", "torch_dtype")}
        own_key = self.checkpoint.kind.keys.get("num_hidden_layers", "num_hidden_layers")
        write_json(folder / transformers_files.CONFIG, config | {"num_hidden_layers": depth, own_key: depth})
        for file in transformers_files.audio_config_files(source):
            shutil.copyfile(file, folder / file.name)


def _block_of(name: str) -> int:
    """The number of the block that a weight belongs to, or -1."""
    return int(match[1]) if (match := re.match(r"encoder\.layers\.(\d+)\.", name)) else -1
