"""Greedy decoding with the CTC head of a fine-tuned wav2vec 2.0, HuBERT, WavLM or data2vec, on our own encoder."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path

import numpy as np

from espresso_ext.data.audio import Audio
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.feature_source import FeatureSource
from espresso_ext.recognition.encoder_heads.head import CannotTranscribe, Head, Transcript, find_files
from espresso_ext.runtime.files import read_json

_VOCABULARY, _TOKENIZER = "vocab.json", "tokenizer_config.json"
_SPECIAL = re.compile(r"<.+>|\[.+\]")


@dataclass(frozen=True)
class CtcHead(Head):
    letters: dict[int, str]
    """The text of each output. The blank and the other special symbols are not listed."""

    @classmethod
    def open(cls, checkpoint: Checkpoint) -> "CtcHead":
        files = find_files(checkpoint, _VOCABULARY, _TOKENIZER)
        if _VOCABULARY not in files:
            raise CannotTranscribe(f"it has no {_VOCABULARY}, which the processor's save_pretrained writes")
        vocabulary = read_json(files[_VOCABULARY])
        tokenizer = checkpoint.config | (read_json(files[_TOKENIZER]) if _TOKENIZER in files else {})
        if "Phoneme" in str(tokenizer.get("tokenizer_class")):
            raise CannotTranscribe("its CTC head gives phones, not words")
        if checkpoint.config.get("add_adapter") or not all(isinstance(each, int) for each in vocabulary.values()):
            raise CannotTranscribe("its CTC head needs adapter layers, which are not supported")
        delimiter, blank = tokenizer.get("word_delimiter_token", "|"), tokenizer.get("pad_token")
        # Some versions of transformers store a token as an object.
        delimiter, blank = (each["content"] if isinstance(each, dict) else each for each in (delimiter, blank))
        blank_number = vocabulary.get(blank) if blank else checkpoint.config.get("pad_token_id")
        return cls(
            files,
            {
                number: " " if symbol == delimiter else symbol.replace("\u2581", " ")
                for symbol, number in vocabulary.items()
                if symbol == delimiter or not (number == blank_number or _SPECIAL.fullmatch(symbol))
            },
        )

    def transcribe(
        self, source: FeatureSource, audio: Mapping[str, Audio], choice: Path, shards: Sequence[list[str]]
    ) -> Iterator[Transcript]:
        model = source.load_agreed(audio.values(), choice)
        classify = classifier(source.checkpoint)
        for pieces in source.features(model, [audio[key] for shard in shards for key in shard]):
            yield Transcript(self.spell(chain.from_iterable(classify(each).argmax(1).tolist() for each in pieces)))

    def spell(self, outputs: Iterable[int]) -> str:
        """The text of a path: repeated outputs count once, and blanks are then dropped."""
        return "".join(self.letters.get(number, "") for number, _ in groupby(outputs))


def classifier(checkpoint: Checkpoint) -> Callable[[np.ndarray], np.ndarray]:
    """A function from the last block's [T, D] frames to their [T, outputs] logits."""
    import torch

    from espresso_ext.compute.torch_ops import TorchOps
    from espresso_ext.encoders.models.transformer import Weights

    weights = Weights(checkpoint, TorchOps("fp32", torch.device("cpu")))
    linear = weights.linear("lm_head")
    # A pre-norm model has one more norm, after its last block.
    norm = weights.norm("encoder.layer_norm") if checkpoint.config["do_stable_layer_norm"] else None

    def logits(frames: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(frames)
        return linear(norm(x) if norm else x).numpy()

    return logits
