"""fairseq's wrapper around our networks, under Espresso's model and architecture names."""

import argparse
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar, get_args

import torch
from fairseq.models import MODEL_REGISTRY, BaseFairseqModel, register_model, register_model_architecture
from torch import Tensor, distributed

from espresso_ext.acoustic.model import current_names
from espresso_ext.acoustic.networks import NETWORKS, Network, build_network
from espresso_ext.acoustic.networks.base import Augment
from espresso_ext.runtime import values
from espresso_ext.runtime.values import flag


class HybridModel(BaseFairseqModel):
    """The state prior is stored beside the weights, as `state_prior`."""

    network_class: ClassVar[type[Network]]

    def __init__(self, network: Network, state_prior: Tensor | None) -> None:
        super().__init__()
        self.encoder, self.state_prior, self.num_updates = network, state_prior, 0
        self.posterior_sum = torch.zeros(network.ends.num_pdfs, dtype=torch.float64)

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        for each in fields(cls.network_class.Config):
            kind = (get_args(each.type) or [each.type])[0]
            options: dict[str, Any] = (
                {"type": values.boolean, "nargs": "?", "const": True} if kind is bool else {"type": kind}
            )
            parser.add_argument(flag(each.name), help=each.metadata["help"], **options)

    @classmethod
    def build_model(cls, args: argparse.Namespace, task: Any) -> "HybridModel":
        return cls(build_network(cls.network_class.names[0], vars(args), task.ends()), task.initial_prior())

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, augment: Augment | None = None, tap: int = 0) -> Any:
        """The logits. If `tap` names a layer, the result is a pair of the logits and that layer's output."""
        if tap:
            return self.encoder.tapped(src_tokens, src_lengths, augment, tap)
        return self.encoder(src_tokens, src_lengths, augment)

    def set_num_updates(self, num_updates: int) -> None:
        self.num_updates = num_updates

    def update_prior(self, smoothing: float) -> None:
        """Move the prior towards the mean posterior that all the workers have summed since the last update."""
        total = self.posterior_sum.to(self.encoder.fc_out.bias.device)
        if distributed.is_initialized():
            distributed.all_reduce(total)
        if self.state_prior is not None and total.sum() > 0:
            prior = (1 - smoothing) * self.state_prior + smoothing * (total / total.sum()).cpu()
            self.state_prior = (prior / prior.sum()).float()
        self.posterior_sum.zero_()

    def state_dict(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        """Embeddings that are tied to the codebooks are stored as a plain table too."""
        state = super().state_dict(*arguments, **options)
        if self.encoder.ends.codebook_size:
            state["encoder.embedding.weight"] = self.encoder.embedding.weight.detach()
        state["state_prior"] = self.state_prior
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, **options: Any) -> Any:
        state = current_names(state_dict)
        self.state_prior = state.pop("state_prior", self.state_prior)
        if any(".parametrizations." in name for name in state):
            del state["encoder.embedding.weight"]
        return torch.nn.Module.load_state_dict(self, state, strict)


for _network in NETWORKS:
    _name = _network.names[0]
    if _name not in MODEL_REGISTRY:
        register_model(_name)(type(f"{_network.__name__}Model", (HybridModel,), {"network_class": _network}))
        for _arch in _network.names:
            register_model_architecture(_name, _arch)(lambda args: None)
