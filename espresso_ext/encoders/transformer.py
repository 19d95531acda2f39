"""The transformer block that all the encoders share."""

from collections.abc import Callable

import torch
from torch import Tensor

from espresso_ext.compute.torch_ops import Layer, Linear, PositionBias, TorchOps
from espresso_ext.encoders.checkpoint import Checkpoint
from espresso_ext.runtime.errors import EspressoError


class Weights:
    """Makes the back end's layers from the checkpoint's names."""

    def __init__(self, checkpoint: Checkpoint, ops: TorchOps) -> None:
        self.name, self.config, self.ops = checkpoint.name, checkpoint.config, ops
        self.tensors = checkpoint.tensors()

    def get(self, *spellings: str) -> Tensor:
        for name in spellings:
            if name in self.tensors:
                return self.tensors[name].to(self.ops.device, torch.float32)
        raise EspressoError(f"{self.name} has no weight {spellings[0]}.", "Give weights that match its config.")

    def pair(self, name: str) -> tuple[Tensor, Tensor]:
        weight = self.get(f"{name}.weight")
        return weight, self.get(f"{name}.bias") if f"{name}.bias" in self.tensors else weight.new_zeros(len(weight))

    def linear(self, name: str, gelu: bool = False) -> Linear:
        return self.ops.linear(*self.pair(name), gelu)

    def norm(self, name: str) -> Layer:
        return self.ops.norm(*self.pair(name), self.config["layer_norm_eps"])


class Block:
    """`position_bias` is a function of the attention's input."""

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

    def __call__(self, x: Tensor, lengths: list[int]) -> Tensor:
        if self.norm_first:
            x = self.mix(self._attend(self.first_norm(x), lengths), add=x)
            return self.contract(self.expand(self.second_norm(x)), add=x)
        x = self.first_norm(self.mix(self._attend(x, lengths), add=x))
        return self.second_norm(self.contract(self.expand(x), add=x))

    def _attend(self, x: Tensor, lengths: list[int]) -> Tensor:
        return self.ops.attention(
            self.qkv(x), lengths, self.heads, self.position_bias(x) if self.position_bias else None
        )
