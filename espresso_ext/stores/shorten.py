"""Shorter token sequences: repeats removed, and runs of codes merged by sentencepiece's BPE."""

import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import sentencepiece

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import check_version, read_json, write_json
from espresso_ext.stores.base import Store
from espresso_ext.stores.describing import describe, largest_code
from espresso_ext.stores.layouts.base import ForeignStore

VERSION = 1
_FIRST_LETTER, _MAX_CODES = 0x4E00, 20_992
"""sentencepiece works on text, so each code is a CJK ideograph."""
_SENTENCE_CODES, _MAX_SENTENCES = 1000, 20_000


class Shortened(ForeignStore):
    """A token store without repeats, with BPE, or both. `durations` gives the frames that each row stands for."""

    def __init__(self, tokens: Store, dedup: bool, bpe_model: Path | None = None) -> None:
        self.tokens, self._dedup = tokens, dedup
        self._bpe = _load_bpe(bpe_model, tokens, dedup) if bpe_model else None
        self.size = self._bpe.get_piece_size() if self._bpe else codebook_size(tokens)
        shapes = ((key, len(self._shorten(key)[0]), tokens.width) for key in tokens)
        super().__init__(tokens.path, shapes, np.dtype(np.int32) if bpe_model else tokens.dtype, [])
        # BPE's pieces are not the quantizer's codes, but their durations still count its frames.
        shift = tokens.spec.frame_shift if tokens.knows_frame_shift else None
        self.source = describe(self, shift).source if bpe_model else tokens.source

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._shorten(utterance)[0][start:stop]

    def durations(self, utterance: str) -> np.ndarray:
        return np.diff(self._shorten(utterance)[1], prepend=0)

    def _shorten(self, utterance: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and the frame at which each ends."""
        rows = self.tokens.read(utterance)
        ends = np.arange(1, len(rows) + 1)
        if self._dedup and len(rows):
            last = np.append((rows[1:] != rows[:-1]).any(1), True)
            rows, ends = rows[last], ends[last]
        if self._bpe and len(rows):
            pieces = self._bpe.encode(_as_letters(rows[:, 0]))
            ends = ends[np.cumsum([len(self._bpe.id_to_piece(piece)) for piece in pieces]) - 1]
            rows = np.array(pieces, np.int32)[:, None]
        return rows, ends


def codebook_size(tokens: Store) -> int:
    """The number of codes. Another tool's files do not record it, so for them it is the largest code plus one."""
    if isinstance(tokens, Shortened):
        return tokens.size
    codes = tokens.spec.codes
    return codes.codebook_size if codes else 1 + largest_code(tokens)


def write_bpe(file: Path, tokens: Store, dedup: bool, size: int, hides_note: bool = False) -> None:
    """Train a BPE model and write it, beside a JSON file that says which tokens it is for.

    In a dataset's folder that note must be hidden, or `datasets` would take it for data.
    """
    file.write_bytes(_train_bpe(Shortened(tokens, dedup), size))
    write_json(_note_of(file, hides_note), {"version": VERSION} | _purpose(tokens, dedup))


def _note_of(file: Path, is_hidden: bool) -> Path:
    return file.with_name(f".{file.stem}.json" if is_hidden else f"{file.stem}.json")


def _purpose(tokens: Store, dedup: bool) -> dict[str, object]:
    return {"dedup": dedup, "quantizer": tokens.spec.codes.id if tokens.spec.codes else None}


def _train_bpe(tokens: Store, size: int) -> bytes:
    """Train on an even sample of at most 20 million codes. Every code gets a piece, whether it occurs or not."""
    codes, model = _check_for_bpe(tokens), io.BytesIO()
    if size <= codes + 1:
        raise EspressoError(f"--bpe-size {size} leaves no room to merge {codes} codes.", f"Give more than {codes + 1}.")
    every = 1 + sum(tokens.lengths().values()) // (_SENTENCE_CODES * _MAX_SENTENCES)

    def sentences() -> Iterator[str]:
        for utterance in list(tokens)[::every]:
            text = _as_letters(tokens.read(utterance)[:, 0])
            yield from (text[start : start + _SENTENCE_CODES] for start in range(0, len(text), _SENTENCE_CODES))

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=chain(_as_letters(np.arange(codes)), sentences()),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    return model.getvalue()


def _load_bpe(file: Path, tokens: Store, dedup: bool) -> sentencepiece.SentencePieceProcessor:
    codes, model = _check_for_bpe(tokens), sentencepiece.SentencePieceProcessor()
    try:
        model.load_from_serialized_proto(file.read_bytes())
        known = all(
            len(pieces) == 1 and pieces != [model.unk_id()]
            for pieces in model.encode(list(_as_letters(np.arange(codes))))
        )
    except RuntimeError:
        known = False
    if not known:
        raise EspressoError(
            f"{file} is not a BPE model for {codes} codes.", "Train one on these tokens with --bpe-size."
        )
    for note in filter(Path.exists, (_note_of(file, False), _note_of(file, True))):
        made, given = read_json(note), _purpose(tokens, dedup)
        check_version(note, made, VERSION)
        if made["dedup"] != dedup:
            how = "with --dedup" if made["dedup"] else "without --dedup"
            raise EspressoError(f"{file} was made {how}.", f"Use it {how} too.")
        if made["quantizer"] and given["quantizer"] not in (None, made["quantizer"]):
            raise EspressoError(f"{file} is for another quantizer's tokens.", "Train a new one with --bpe-size.")
    return model


def _check_for_bpe(tokens: Store) -> int:
    """Refuse tokens that BPE cannot take, and return the number of codes."""
    codes = codebook_size(tokens)
    if tokens.width != 1 or codes > _MAX_CODES:
        raise EspressoError(
            f"{tokens.path} has {tokens.width} codebooks of {codes}.",
            f"BPE needs a single codebook of at most {_MAX_CODES} codes.",
        )
    return codes


def _as_letters(codes: np.ndarray) -> str:
    return (codes.astype("<u4") + _FIRST_LETTER).tobytes().decode("utf-32-le")
