"""From a speech corpus to discrete speech tokens, and from tokens to a Kaldi-decoded word error rate.

The names in `__all__` are the public Python API. Everything else is internal and may change.
"""

from importlib import import_module
from typing import Any

__all__ = [
    "DataModule",
    "Encoder",
    "EspressoError",
    "EspressoWarning",
    "GigaSpeechDataModule",
    "Recognizer",
    "Tokenizer",
    "fit_quantizer",
    "load_quantizer",
    "open_store",
]
__version__ = "0.1.0"

_MODULES = {
    "DataModule": "datamodule.module",
    "Encoder": "encoders.encoder",
    "EspressoError": "runtime.errors",
    "EspressoWarning": "runtime.errors",
    "GigaSpeechDataModule": "datamodule.gigaspeech",
    "Recognizer": "recognition.recognizer",
    "Tokenizer": "tokenizers.tokenizer",
    "fit_quantizer": "quantizers.fitting",
    "load_quantizer": "quantizers",
    "open_store": "stores.opening",
}


def __getattr__(name: str) -> Any:
    """Import a public name on its first use. The job launcher starts hundreds of times, and needs none of them."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
