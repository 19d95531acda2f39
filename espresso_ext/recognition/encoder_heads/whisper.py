"""Greedy decoding with Whisper's decoder, which transformers runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from espresso_ext.data.audio import Audio
from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.feature_source import FeatureSource
from espresso_ext.recognition.encoder_heads.head import CannotTranscribe, Head, Transcript, find_files
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.files import read_json

if TYPE_CHECKING:
    from espresso_ext.encoders.models.base import EncoderModel

_GENERATION = "generation_config.json"
_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")
_OWN_CODES = {"nb": "no", "fil": "tl", "sh": "hr", "jv": "jw"}
"""Whisper's codes for the languages that it does not know by their usual ones."""
_MULTILINGUAL_VOCABULARY = 51865
_BATCH = {"cpu": 8, "cuda": 32}
_LOOP_TOKENS, _LOOP_REPEATS = 48, 4
"""A phrase counts as a loop once its repeats are this many, and have this many tokens."""
_PROMPT_TOKENS = 4
_LOOPED = "the decoder repeated itself without end, and only one repeat is kept"
_FULL = "the decoder reached its limit of tokens, so the end may be missing"


@dataclass(frozen=True)
class WhisperDecoder(Head):
    folder: Path
    prompt: dict[str, str | None]
    """The arguments of `generate` that choose the task and the language. An English-only model takes none."""
    max_length: int
    """The most tokens that the decoder has positions for."""

    @classmethod
    def open(cls, checkpoint: Checkpoint, language: str | None) -> "WhisperDecoder":
        """Without a `language`, Whisper guesses that of each utterance."""
        files = find_files(checkpoint, _GENERATION, "tokenizer.json", "tokenizer_config.json")
        if "tokenizer.json" not in files:
            files |= find_files(checkpoint, "vocab.json", "merges.txt", "added_tokens.json")
            if not {"vocab.json", "merges.txt"} <= files.keys():
                raise CannotTranscribe("it has no tokenizer.json, which the processor's save_pretrained writes")
        config = checkpoint.config | (read_json(files[_GENERATION]) if _GENERATION in files else {})
        prompt: dict[str, str | None] = {}
        if config.get(
            "is_multilingual", config.get("vocab_size", _MULTILINGUAL_VOCABULARY) >= _MULTILINGUAL_VOCABULARY
        ):
            listed = str(config.get("lang_to_id") or [file.read_text("utf-8") for file in files.values()])
            prompt = {"task": "transcribe", "language": _own_code(language, set(_LANGUAGE_TOKEN.findall(listed)))}
            if not language:
                warn("Whisper will guess each utterance's language, and an accent can mislead it. Give --language.")
        else:
            _own_code(language, {"en"})
        return cls(files, checkpoint.files[0].parent, prompt, config.get("max_target_positions", 448))

    def settings(self) -> dict[str, Any]:
        return {"max_length": self.max_length}

    def transcribe(
        self, source: FeatureSource, audio: Mapping[str, Audio], choice: Path, shards: Sequence[list[str]]
    ) -> Iterator[Transcript]:
        whisper = _Loaded(self, source.load_agreed(audio.values(), choice))
        size, rate = _BATCH[whisper.model.device.type], source.checkpoint.sample_rate
        for shard in shards:  # No batch spans two shards, so a resumed run has the same batches.
            for start in range(0, len(shard), size):
                yield from whisper([audio[key].read(rate) for key in shard[start : start + size]])


def _own_code(language: str | None, known: set[str]) -> str | None:
    """Whisper's code for one such as `nb` or `pt-br`."""
    if not language:
        return None
    code = re.split("[-_]", language)[0]
    if (code := _OWN_CODES.get(code, code)) in known:
        return code
    if len(code) == 2:
        raise CannotTranscribe(f"it does not know the language {language!r}")
    raise EspressoError(f"this Whisper has no language {language!r}.", f"Give one of: {' '.join(sorted(known))}.")


class _Loaded:
    """transformers' model in memory, beside our own encoder, which is faster than the model's."""

    def __init__(self, decoder: WhisperDecoder, encoder: "EncoderModel") -> None:
        import torch
        import transformers

        from espresso_ext.compute.backends import has_bf16

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.encoder, device = encoder, encoder.ops.device
        dtype = torch.bfloat16 if encoder.ops.precision != "fp32" and has_bf16(device) else torch.float32
        self.model: Any = transformers.WhisperForConditionalGeneration.from_pretrained(decoder.folder, dtype=dtype)
        self.model.to(device).requires_grad_(False)
        self.extractor: Any = transformers.WhisperFeatureExtractor(feature_size=self.model.config.num_mel_bins)
        self.tokenizer: Any = transformers.WhisperTokenizer.from_pretrained(decoder.folder)
        self.options = decoder.prompt | {"do_sample": False, "num_beams": 1}
        generation, numbers = self.model.generation_config, self.tokenizer.get_added_vocab()
        # A fine-tuned model may keep the lower limit of its training, and an old one does not list its special tokens.
        generation.max_length, generation.max_new_tokens = decoder.max_length, None
        special = {"no_timestamps_token_id": numbers.get("<|notimestamps|>"), "is_multilingual": bool(decoder.prompt)}
        if decoder.prompt:
            special["lang_to_id"] = {token: numbers[token] for token in filter(_LANGUAGE_TOKEN.fullmatch, numbers)}
            special["task_to_id"] = {"transcribe": numbers.get("<|transcribe|>")}
        for name in special.keys() - vars(generation).keys():
            setattr(generation, name, special[name])

    def __call__(self, waves: list[np.ndarray]) -> Iterator[Transcript]:
        window = self.extractor.n_samples
        short = self._short([np.pad(wave, (0, window - len(wave))) for wave in waves if len(wave) <= window])
        return (next(short) if len(wave) <= window else self._long(wave) for wave in waves)

    def _short(self, waves: list[np.ndarray]) -> Iterator[Transcript]:
        """One batch of utterances that have been padded to 30 s, as the decoder expects."""
        import torch
        from transformers import StoppingCriteriaList
        from transformers.modeling_outputs import BaseModelOutput

        from espresso_ext.encoders.running import encode_all

        def is_looping(rows: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            return torch.tensor([bool(loop_period(row)) for row in rows.tolist()], device=rows.device)

        frames = torch.from_numpy(np.stack(list(encode_all(self.encoder, waves))))
        frames = self.model.model.encoder.layer_norm(frames.to(self.model.device, self.model.dtype))
        rows = self._generate(
            encoder_outputs=BaseModelOutput(frames),
            stopping_criteria=StoppingCriteriaList([is_looping]),
            return_timestamps=False,
            force_unique_generate_call=True,
        )
        for tokens in rows:
            if loop_period(tokens):
                yield Transcript(self.tokenizer.decode(without_loop(tokens)), _LOOPED)
            else:
                is_full = len(tokens) >= self.model.generation_config.max_length - _PROMPT_TOKENS
                yield Transcript(self.tokenizer.decode(tokens), _FULL if is_full else None)

    def _long(self, wave: np.ndarray) -> Transcript:
        """Whisper's own method for long audio: each window starts where its timestamps say that the last one ended."""
        whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
        inputs = self.extractor(wave, sampling_rate=self.extractor.sampling_rate, return_tensors="pt", **whole)
        [tokens] = self._generate(**inputs.to(self.model.device, self.model.dtype), return_timestamps=True)
        return Transcript(self.tokenizer.decode(tokens))

    def _generate(self, **inputs: Any) -> list[list[int]]:
        """Each utterance's tokens of text. The special tokens and the timestamps come after those in the vocabulary."""
        rows = self.model.generate(**inputs, **self.options)
        return [row[row < self.tokenizer.eos_token_id].tolist() for row in rows]


def loop_period(tokens: list[int]) -> int:
    """The length of the phrase that the tokens end by repeating over and over, or 0 if there is none."""
    if len(tokens) >= _LOOP_TOKENS:
        for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
            tail = tokens[-max(_LOOP_TOKENS, _LOOP_REPEATS * period) :]
            if tail[period:] == tail[:-period]:
                return period
    return 0


def without_loop(tokens: list[int]) -> list[int]:
    """The tokens up to the end of their loop's first round."""
    period, end = loop_period(tokens), len(tokens)
    while 0 < period < end and tokens[end - 1] == tokens[end - 1 - period]:
        end -= 1
    return tokens[:end]
