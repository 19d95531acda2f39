"""The networks, with the names that Espresso gives their settings and weights."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from espresso_ext.acoustic.networks.base import Ends, Network
from espresso_ext.acoustic.networks.lstm import Lstm
from espresso_ext.acoustic.networks.tdnn import Tdnn
from espresso_ext.acoustic.networks.transformer import Transformer
from espresso_ext.runtime.errors import EspressoError

NETWORKS: tuple[type[Network], ...] = (Tdnn, Lstm, Transformer)


def build_network(arch: str, settings: Mapping[str, Any], ends: Ends) -> Network:
    """A setting that is absent or None takes its default. Settings of other parts of fairseq are ignored."""
    for network in NETWORKS:
        if arch in network.names:
            given = {each.name: settings.get(each.name) for each in fields(network.Config)}
            return network(network.Config(**{name: value for name, value in given.items() if value is not None}), ends)
    known = ", ".join(network.names[0] for network in NETWORKS)
    raise EspressoError(f"{arch} is not a hybrid model.", f"Give one of {known}.")
