"""A checkpoint's weights as layers, and the transformer block that most encoders share."""

from collections.abc import Callable

import torch
from torch import Tensor

from espresso_ext.compute.attention import PositionBias
from espresso_ext.compute.packing import Packing
from espresso_ext.compute.torch_ops import Layer, Linear, TorchOps
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.runtime.errors import EspressoError


class Weights:
    """Looks up a checkpoint's weights by name, and makes the back end's layers from them."""

    def __init__(self, checkpoint: Checkpoint, ops: TorchOps) -> None:
        self.name, self.config, self.ops = checkpoint.name, checkpoint.config, ops
        self.tensors = checkpoint.tensors()

    def get(self, *spellings: str) -> Tensor:
        """The weight with one of these names, in float32 on the device."""
        for name in spellings:
            if name in self.tensors:
                return self.tensors[name]().to(self.ops.device, torch.float32)
        raise EspressoError(f"{self.name} has no weight {spellings[0]}.", "Give weights that match its config.")

    def pair(self, name: str) -> tuple[Tensor, Tensor]:
        """A layer's weight and bias. The bias is zero if the layer has none."""
        weight = self.get(f"{name}.weight")
        return weight, self.get(f"{name}.bias") if f"{name}.bias" in self.tensors else weight.new_zeros(len(weight))

    def linear(self, name: str, gelu: bool = False) -> Linear:
        return self.ops.linear(*self.pair(name), gelu)

    def norm(self, name: str) -> Layer:
        return self.ops.norm(*self.pair(name), self.config["layer_norm_eps"])


class Block:
    """Self-attention and a feed-forward network. `position_bias` computes WavLM's bias from the attention's input."""

    def __init__(
        self, weights: Weights, name: str, position_bias: Callable[[Tensor], PositionBias] | None = None
    ) -> None:
        self.ops, self.heads = weights.ops, weights.config["num_attention_heads"]
        self.norm_first, self.position_bias = weights.config["do_stable_layer_norm"], position_bias
        matrices, biases = zip(*(weights.pair(f"{name}.attention.{each}_proj") for each in "qkv"), strict=True)
        self.qkv = self.ops.linear(torch.cat(matrices), torch.cat(biases))
        self.mix = weights.linear(f"{name}.attention.out_proj")
        self.expand = weights.linear(f"{name}.feed_forward.intermediate_dense", gelu=True)
        self.contract = weights.linear(f"{name}.feed_forward.output_dense")
        self.first_norm, self.second_norm = weights.norm(f"{name}.layer_norm"), weights.norm(f"{name}.final_layer_norm")

    def __call__(self, x: Tensor, packing: Packing) -> Tensor:
        if self.norm_first:
            x = self.mix(self._attend(self.first_norm(x), packing), add=x)
            return self.contract(self.expand(self.second_norm(x)), add=x)
        x = self.first_norm(self.mix(self._attend(x, packing), add=x))
        return self.second_norm(self.contract(self.expand(x), add=x))

    def _attend(self, x: Tensor, packing: Packing) -> Tensor:
        return self.ops.attention(
            self.qkv(x), packing, self.heads, self.position_bias(x) if self.position_bias else None
        )
