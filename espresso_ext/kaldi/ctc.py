"""CTC in Kaldi's terms: a lang dir whose phones are letters, with a tree that gives each of them one pdf.

The blank is the phone SIL. The HMM of the space, and of a letter within a word, has a second state for any blanks after
it. The lexicon's FST adds the other blanks, and a space between two words. No transition has a cost.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, count, pairwise
from pathlib import Path

from espresso_ext.data.datadir import RESERVED_WORDS, DataDir
from espresso_ext.data.tables import read_table
from espresso_ext.kaldi.lang import NOISE, SILENCE, UNITS, Entry, unmarked, write_lang
from espresso_ext.kaldi.programs import check_path
from espresso_ext.lm import letters
from espresso_ext.lm.arpa import UNKNOWN, read_unigrams
from espresso_ext.lm.lexicon import Lexicon
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest_files, require, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result

BLANK, SPACE = SILENCE, "SPACE"
_PAUSES = (BLANK, NOISE, SPACE)
_MOST_DISTINCT = 200
"""Keeping a spelt letter from repeating without a blank takes an arc for every other letter. In a script with more
letters than this, that is done only for those that some word has twice in a row."""


def units_of(transcripts: Iterable[list[str]]) -> list[str]:
    """The outputs of a model that is trained on these transcripts: the blank, <unk>, the space and the letters."""
    return [*_PAUSES, *letters.alphabet(chain.from_iterable(transcripts))]


def spelt(words: list[str]) -> tuple[str, ...]:
    """The units of one transcript."""
    parts = ((NOISE,) if word == UNKNOWN else letters.letters_of(word) for word in words)
    return tuple(unit for part in parts for unit in (SPACE, *part))[1:]


def prepare_ctc_lang(train: DataDir, dev: DataDir, lm: Path | None, out_dir: Path, jobs: Jobs) -> Result:
    """The lang dir has the LM's words, and pieces for all others. Dev tells how often a word has to be spelt."""
    check_path(out_dir)

    def build(out: Output) -> Result:
        transcripts = train.text().values()
        units, heard = units_of(transcripts), set(chain.from_iterable(transcripts))
        if not (pieces := letters.piece_letters(heard)):
            raise EspressoError(f"{train.path / 'text'} has no words.", "CTC is trained on transcripts.")
        known, listed = set(units), read_unigrams(lm).keys() - {UNKNOWN, *RESERVED_WORDS} if lm else set()
        words = {
            word: [spelling]
            for word in listed
            if known.issuperset(spelling := letters.letters_of(word))
            and not (letters.follows_piece(word) or letters.precedes_piece(word))
        }
        summary = ""
        if lm:
            if not words:
                raise EspressoError(
                    f"no word of {lm} can be spelt with the letters of {train.path / 'text'}.",
                    "Give an LM in the script and letter case of the transcripts.",
                )
            is_known = [word in words for word in chain.from_iterable(dev.text().values())]
            odds = (is_known.count(False) + 1) / (is_known.count(True) + 1)
            letters.write_spelling(out.work / letters.SPELLING, pieces, heard | words.keys(), odds)
            summary = f" and {len(words)} words; {odds / (1 + odds):.1%} of the words are expected to be others"
        else:
            letters.write_free_spelling(out.work / letters.SPELLING, pieces)
        lexicon: Lexicon = words | {piece: [(letter,)] for piece, letter in pieces.items()}
        return {"summary": write_ctc_lang(out, units, lexicon, jobs)["summary"] + summary}

    inputs = {"train": train.text_id()}
    if lm:
        inputs |= {"lm": digest_files(require(lm, "the language model", 2)), "dev": dev.text_id()}
    return Output(out_dir, "prepare_ctc_lang", {}, inputs).make(build)


def write_ctc_lang(out: Output, units: list[str], lexicon: Lexicon, jobs: Jobs) -> Result:
    """Write a lang dir that also has a tree and a model. `units` names the pdfs, and `lexicon` uses every letter."""
    doubled = {one for each in lexicon.values() for phones in each for one, two in pairwise(phones) if one == two}
    distinct = set(units) if len(units) <= _MOST_DISTINCT else doubled
    write_lang(out, lexicon, jobs, _PAUSES, partial(_lexicon_fst, distinct))
    write_lines(out.work / UNITS, units)
    numbers, pdfs = read_table(out.work / "phones.txt", "phone number"), dict(zip(units, count()))
    phones = sorted((int(number), phone) for phone, number in numbers.items() if unmarked(phone) in pdfs)
    inner = {number for number, phone in phones if phone.endswith(("_B", "_I")) and unmarked(phone) not in _PAUSES}
    inner.add(int(numbers[SPACE]))
    write_lines(out.work / "topo", _topology(sorted(inner), [number for number, _ in phones if number not in inner]))
    leaves = (f"TE -1 2 ( CE {pdfs[unmarked(phone)]} CE {pdfs[BLANK]} )" for _, phone in phones)
    tree = [f"ContextDependency 1 0 ToPdf TE 0 {len(phones) + 1} ( NULL", *leaves, ") EndContextDependency"]
    write_lines(out.work / "tree", tree)
    jobs.shell(
        out, "model", "gmm-init-model-flat --dim=1 tree topo .flat.mdl; copy-transition-model .flat.mdl final.mdl"
    )
    return {"summary": f"{len(units) - len(_PAUSES)} letters"}


def _topology(with_blanks: list[int], others: list[int]) -> Iterator[str]:
    yield "<Topology>"
    for phones, states in ((with_blanks, [(0, 1, 2), (1, 2)]), (others, [(0, 1)])):
        if phones:
            yield f"<TopologyEntry> <ForPhones> {' '.join(map(str, phones))} </ForPhones>"
            for state, targets in enumerate(states):
                arcs = " ".join(f"<Transition> {target} {1 / len(targets)}" for target in targets)
                yield f"<State> {state} <PdfClass> {state} {arcs} </State>"
            yield f"<State> {len(states)} </State> </TopologyEntry>"
    yield "</Topology>"


def _lexicon_fst(distinct: set[str], entries: list[Entry], _: str) -> Iterator[str]:
    """The text form of L. Two equal letters in a row need a blank between them: in pieces, only the `distinct` do."""
    start, gap, word_start, word_end, paused, final, any_letter, mid_word = range(8)
    states = count(8)
    for source, target in ((start, gap), (word_end, paused)):
        yield from (f"{source} {target} {phone} <eps>" for phone in ("<eps>", BLANK))
    yield from (f"{source} {gap} {SPACE} <eps>" for source in (gap, paused))
    yield from (f"{gap} {word_start} <eps> <eps>", f"{paused} {final} <eps> <eps>", str(word_start), str(final))
    yield from (f"{mid_word} {any_letter} {phone} <eps>" for phone in ("<eps>", BLANK))

    pieces = [(word, phones[0]) for word, phones in entries if letters.follows_piece(word)]
    after = {phone: next(states) for phone in sorted({phone for _, phone in pieces}) if unmarked(phone) in distinct}

    def end_of(word: str, phone: str) -> int:
        return after.get(phone, mid_word) if letters.precedes_piece(word) else word_end

    for last, source in {"": any_letter, **{phone: next(states) for phone in after}}.items():
        if last:
            yield from (f"{after[last]} {any_letter} {BLANK} <eps>", f"{after[last]} {source} <eps> <eps>")
        yield from (f"{source} {end_of(word, phone)} {phone} {word}" for word, phone in pieces if phone != last)
    for word, phones in entries:
        if letters.precedes_piece(word) and not letters.follows_piece(word):
            yield f"{word_start} {end_of(word, phones[0])} {phones[0]} {word}"
        elif not letters.follows_piece(word):
            state, label = word_start, word
            for phone, following in pairwise(phones):
                for each in (phone, f"{BLANK}_I") if unmarked(phone) == unmarked(following) else (phone,):
                    yield f"{state} {(state := next(states))} {each} {label}"
                    label = "<eps>"
            yield f"{state} {word_end} {phones[-1]} {label}"
