# The public names, for type checkers and editors. __init__.py imports them on first use.

from espresso_ext.datamodule.gigaspeech import GigaSpeechDataModule as GigaSpeechDataModule
from espresso_ext.datamodule.module import DataModule as DataModule
from espresso_ext.encoders.encoder import Encoder as Encoder
from espresso_ext.quantizers import load_quantizer as load_quantizer
from espresso_ext.quantizers.fitting import fit_quantizer as fit_quantizer
from espresso_ext.recognition.recognizer import Recognizer as Recognizer
from espresso_ext.runtime.errors import EspressoError as EspressoError
from espresso_ext.runtime.errors import EspressoWarning as EspressoWarning
from espresso_ext.stores.opening import open_store as open_store
from espresso_ext.tokenizers.tokenizer import Tokenizer as Tokenizer

__version__: str
