"""Shorter token sequences: repeats removed, and runs of codes merged by sentencepiece's BPE."""

import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import check_version, digest, digest_files, read_json, write_json
from espresso_ext.stores.base import Store
from espresso_ext.stores.describing import describe, is_unnamed, largest_code, unnamed_codes
from espresso_ext.stores.layouts.base import ForeignStore
from espresso_ext.stores.spec import CodeSpec

VERSION = 1
_FIRST_LETTER, _MAX_CODES = 0x4E00, 20_992
"""sentencepiece works on text, so each code is a CJK ideograph."""
_SENTENCE_CODES, _MAX_SENTENCES = 1000, 20_000


class Shortener:
    """Turns codes into ids, by removing repeats, by BPE, or both. With neither, the ids are the codes."""

    def __init__(self, holder: Path, codes: CodeSpec, dedup: bool, bpe_model: Path | None = None) -> None:
        """`holder` is the store or the quantizer whose `codes` these are."""
        self.dedup, self.shortens = dedup, dedup or bool(bpe_model)
        self._bpe = _load_bpe(bpe_model, holder, codes, dedup) if bpe_model else None
        self.size: int = self._bpe.get_piece_size() if self._bpe else codes.codebook_size
        """The number of values that an id can take."""
        self.id = digest([dedup, bpe_model and digest_files(bpe_model)])

    def shorten(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The [N, C] ids of [T, C] codes, and the frame at which each ends."""
        ends = np.arange(1, len(rows) + 1)
        if self.dedup and len(rows):
            last = np.append((rows[1:] != rows[:-1]).any(1), True)
            rows, ends = rows[last], ends[last]
        if self._bpe and len(rows):
            pieces = self._bpe.encode(_as_letters(rows[:, 0]))
            ends = ends[np.cumsum([len(self._bpe.id_to_piece(piece)) for piece in pieces]) - 1]
            rows = np.array(pieces, np.int32)[:, None]
        return rows, ends

    def expand(self, ids: np.ndarray) -> np.ndarray:
        """The codes that [N, C] ids stand for. Repeats that were removed do not come back."""
        if not self._bpe:
            return ids
        if self._bpe.unk_id() in ids:
            raise EspressoError(f"the id {self._bpe.unk_id()} is BPE's <unk>, which stands for no codes.", "Remove it.")
        letters = "".join(map(self._bpe.id_to_piece, ids[:, 0].tolist()))
        return np.frombuffer(letters.encode("utf-32-le"), "<u4")[:, None].astype(np.int64) - _FIRST_LETTER

    def write(self, bpe_model: Path, quantizer_id: str) -> None:
        """Write any BPE model, and in every case the note that goes beside one."""
        if self._bpe:
            bpe_model.write_bytes(self._bpe.serialized_model_proto())
        _write_note(_note_of(bpe_model, False), self.dedup, quantizer_id)


class Shortened(ForeignStore):
    """A token store without repeats, with BPE, or both. `durations` gives the frames that each row stands for."""

    def __init__(self, tokens: Store, dedup: bool, bpe_model: Path | None = None) -> None:
        self.tokens, self.shortener = tokens, Shortener(tokens.path, _codes_of(tokens), dedup, bpe_model)
        shapes = ((key, len(self.read(key)), tokens.width) for key in tokens)
        super().__init__(tokens.path, shapes, np.dtype(np.int32) if bpe_model else tokens.dtype, [])
        # BPE's pieces are not the quantizer's codes, but their durations still count its frames.
        shift = tokens.spec.frame_shift if tokens.knows_frame_shift else None
        self.source = describe(self, shift).source if bpe_model else tokens.source

    def read(self, utterance: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self.shortener.shorten(self.tokens.read(utterance))[0][start:stop]

    def durations(self, utterance: str) -> np.ndarray:
        return np.diff(self.shortener.shorten(self.tokens.read(utterance))[1], prepend=0)


def codebook_size(tokens: Store) -> int:
    """The number of codes. Another tool's files do not record it, so for them it is the largest code plus one."""
    return tokens.shortener.size if isinstance(tokens, Shortened) else _codes_of(tokens).codebook_size


def _codes_of(tokens: Store) -> CodeSpec:
    return tokens.spec.codes or unnamed_codes(tokens.width, 1 + largest_code(tokens))


def write_bpe(file: Path, tokens: Store, dedup: bool, size: int, hides_note: bool = False) -> None:
    """Train a BPE model and write it, beside a JSON file that says which tokens it is for.

    In a dataset's folder that note must be hidden, or `datasets` would take it for data.
    """
    file.write_bytes(_train_bpe(Shortened(tokens, dedup), size))
    _write_note(_note_of(file, hides_note), dedup, tokens.spec.codes.id if tokens.spec.codes else None)


def read_note(file: Path) -> dict[str, Any]:
    """A note says whether repeats are removed, as `dedup`, and has the id of any `quantizer`."""
    check_version(file, note := read_json(file), VERSION)
    return note


def _write_note(file: Path, dedup: bool, quantizer_id: str | None) -> None:
    write_json(file, {"version": VERSION, "dedup": dedup, "quantizer": quantizer_id})


def _note_of(file: Path, is_hidden: bool) -> Path:
    return file.with_name(f".{file.stem}.json" if is_hidden else f"{file.stem}.json")


def _train_bpe(tokens: Shortened, size: int) -> bytes:
    """Train on an even sample of at most 20 million codes. Every code gets a piece, whether it occurs or not."""
    codes, model = _check_for_bpe(tokens.path, tokens.width, tokens.shortener.size), io.BytesIO()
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


def _load_bpe(file: Path, holder: Path, codes: CodeSpec, dedup: bool) -> sentencepiece.SentencePieceProcessor:
    size = _check_for_bpe(holder, codes.num_codebooks, codes.codebook_size)
    if not file.is_file():
        raise EspressoError(f"{file} is not a file.", "Give the bpe.model that convert_store.py --bpe-size wrote.")
    model = sentencepiece.SentencePieceProcessor()
    try:
        model.load_from_serialized_proto(file.read_bytes())
        known = all(
            len(pieces) == 1 and pieces != [model.unk_id()]
            for pieces in model.encode(list(_as_letters(np.arange(size))))
        )
    except RuntimeError:
        known = False
    train = "Train one on these tokens with convert_store.py --bpe-size."
    if not known:
        raise EspressoError(f"{file} is not a BPE model for {size} codes.", train)
    for made in map(read_note, filter(Path.exists, (_note_of(file, False), _note_of(file, True)))):
        if made["dedup"] != dedup:
            how = "with --dedup" if made["dedup"] else "without --dedup"
            raise EspressoError(f"{file} was made {how}.", f"Use it {how} too, which in Python is dedup={not dedup}.")
        if made["quantizer"] not in (None, codes.id) and not is_unnamed(codes):
            raise EspressoError(f"{file} is for another quantizer's tokens.", train)
    return model


def _check_for_bpe(holder: Path, num_codebooks: int, size: int) -> int:
    """Refuse tokens that BPE cannot take, and return the number of codes."""
    if num_codebooks != 1 or size > _MAX_CODES:
        raise EspressoError(
            f"{holder} has {num_codebooks} codebooks of {size}.",
            f"BPE needs a single codebook of at most {_MAX_CODES} codes.",
        )
    return size


def _as_letters(codes: np.ndarray) -> str:
    return (codes.astype("<u4") + _FIRST_LETTER).tobytes().decode("utf-32-le")
