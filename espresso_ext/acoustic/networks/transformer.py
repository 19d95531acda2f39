"""A Transformer encoder behind the convolutional front end."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from espresso_ext.acoustic.networks.base import Ends, Network, real_frames
from espresso_ext.acoustic.networks.front_end import FrontEnd, FrontEndConfig
from espresso_ext.acoustic.options import option
from espresso_ext.compute.training_ops import dropout
from espresso_ext.runtime.errors import EspressoError

_ACTIVATIONS = {"relu": functional.relu, "gelu": functional.gelu, "tanh": torch.tanh, "swish": functional.silu}


@dataclass(frozen=True)
class TransformerConfig(FrontEndConfig):
    encoder_embed_dim: int = option(256, "the width of the layers")
    encoder_ffn_embed_dim: int = option(1024, "the width inside each feed-forward layer")
    encoder_layers: int = option(12, "the number of layers")
    encoder_attention_heads: int = option(4, "the number of heads")
    encoder_normalize_before: bool = option(True, "put each norm before its layer, and one after the last")
    activation_fn: str = option("relu", ", ".join(_ACTIVATIONS))
    no_token_positional_embeddings: bool = option(False, "add no sinusoidal positions")
    layernorm_embedding: bool = option(False, "add a norm before the first layer")
    dropout: float = option(0.2, "the dropout on the input and on each layer's output")
    attention_dropout: float = option(0.2, "the dropout on the attention weights")
    activation_dropout: float = option(0.2, "the dropout inside each feed-forward layer")
    encoder_learned_pos: bool = option(False, "must be False")
    encoder_relative_positional_embeddings: bool = option(False, "must be False")
    encoder_transformer_context: str = option("None", "must be None")
    encoder_layer_type: str = option("transformer", "must be transformer")

    def __post_init__(self) -> None:
        for name, each in self.__dataclass_fields__.items():
            if each.metadata["help"].startswith("must be") and getattr(self, name) != each.default:
                raise EspressoError(
                    f"{name} is {getattr(self, name)}.", f"In this implementation it {each.metadata['help']}."
                )
        if self.activation_fn not in _ACTIVATIONS:
            raise EspressoError(f"activation_fn is {self.activation_fn}.", f"Give one of {', '.join(_ACTIVATIONS)}.")
        if self.encoder_embed_dim % math.lcm(2, self.encoder_attention_heads):
            raise EspressoError(
                f"a width of {self.encoder_embed_dim} does not divide into {self.encoder_attention_heads} heads.",
                "Give an even width that is a multiple of the number of heads.",
            )


class _Layer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config, width, inner = config, config.encoder_embed_dim, config.encoder_ffn_embed_dim
        self.self_attn = nn.ModuleDict({f"{name}_proj": nn.Linear(width, width) for name in ("q", "k", "v", "out")})
        self.fc1, self.fc2 = nn.Linear(width, inner), nn.Linear(inner, width)
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        first = self.config.encoder_normalize_before
        for part, norm in ((self._attend, self.self_attn_layer_norm), (self._feed, self.final_layer_norm)):
            x = x + dropout(part(norm(x) if first else x, real), self.config.dropout, self.training)
            x = x if first else norm(x)
        return x

    def _attend(self, x: Tensor, real: Tensor) -> Tensor:
        heads, share = self.config.encoder_attention_heads, self.config.attention_dropout if self.training else 0
        query, key, value = (
            self.self_attn[f"{name}_proj"](x).unflatten(2, (heads, -1)).transpose(1, 2) for name in "qkv"
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, real[:, None, None, :, 0], share)
        return self.self_attn["out_proj"](mixed.transpose(1, 2).flatten(2))

    def _feed(self, x: Tensor, real: Tensor) -> Tensor:
        inner = _ACTIVATIONS[self.config.activation_fn](self.fc1(x))  # type: ignore[operator]
        return self.fc2(dropout(inner, self.config.activation_dropout, self.training))


class Transformer(Network):
    names = ("speech_transformer_encoder_model", "speech_transformer_encoder_model_wsj")
    Config = TransformerConfig

    def __init__(self, config: TransformerConfig, ends: Ends) -> None:
        super().__init__(config, ends)
        self.pre_encoder, width = FrontEnd(config, self.width, ends.in_channels), config.encoder_embed_dim
        self.fc0 = nn.Linear(self.pre_encoder.width, width) if self.pre_encoder.width != width else None
        self.layernorm_embedding = nn.LayerNorm(width) if config.layernorm_embedding else nn.Identity()
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config.encoder_layers))
        self.layer_norm = nn.LayerNorm(width) if config.encoder_normalize_before else nn.Identity()
        self._add_output([(width, self.pre_encoder.stride)] * config.encoder_layers)

    def hidden_lengths(self, lengths: Tensor) -> Tensor:
        return self.pre_encoder.lengths(lengths)

    def _hidden(self, x: Tensor, lengths: Tensor) -> Iterator[Tensor]:
        x = self.pre_encoder(x, lengths)
        x = self.fc0(dropout(x, self.config.dropout, self.training)) if self.fc0 else x * x.shape[2] ** 0.5
        if not self.config.no_token_positional_embeddings:
            rates = 10000 ** -torch.linspace(0, 1, x.shape[2] // 2, device=x.device)
            angles = torch.arange(1, x.shape[1] + 1, device=x.device)[:, None] * rates
            x = x + torch.cat([angles.sin(), angles.cos()], 1).to(x.dtype)
        x = dropout(self.layernorm_embedding(x), self.config.dropout, self.training)
        real = real_frames(self.hidden_lengths(lengths), x)
        for layer in self.layers:
            x = layer(x, real)
            yield self.layer_norm(x) if layer is self.layers[-1] else x
