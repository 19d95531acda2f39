"""From a speech corpus to discrete speech tokens, and from tokens to a Kaldi-decoded word error rate.

The names in `__all__` are the public Python API. Everything else is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from espresso_ext.data.loading.gigaspeech import GigaSpeechDataModule
    from espresso_ext.data.loading.module import DataModule
    from espresso_ext.errors import EspressoError
    from espresso_ext.quantizers import load_quantizer
    from espresso_ext.store import open_store
    from espresso_ext.tokenizer import Tokenizer

__all__ = ["DataModule", "EspressoError", "GigaSpeechDataModule", "Tokenizer", "load_quantizer", "open_store"]
__version__ = "0.1.0"

_HOMES = {"EspressoError": "errors", "Tokenizer": "tokenizer", "load_quantizer": "quantizers", "open_store": "store"}
_HOMES |= {"DataModule": "data.loading.module", "GigaSpeechDataModule": "data.loading.gigaspeech"}


def __getattr__(name: str) -> Any:
    """Import on first use: the job launcher starts hundreds of times in a recipe, and needs no numpy."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
