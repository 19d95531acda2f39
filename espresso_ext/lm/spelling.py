"""A user's lexicon, with its words spelt and cut as those of the transcripts are."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, islice, product
from pathlib import Path

from espresso_ext.data.text import Normalizer, graphemes
from espresso_ext.lm.g2p import character_pronunciations
from espresso_ext.lm.graphones import align
from espresso_ext.lm.lexicon import Lexicon, Pronunciation, add_variants, read_lexicon
from espresso_ext.runtime.errors import some
from espresso_ext.runtime.values import Normalization

Compound = tuple[list[str], Pronunciation]
"""The words into which normalising cuts an entry, with one pronunciation of the whole."""

_APOSTROPHES = tuple("'`\u00b4\u2018\u2019")
_MOST_VARIANTS, _MOST_JOINTS, _MOST_LETTERS = 6, 6, 40
_FEWEST_EXAMPLES, _MOST_EXAMPLES = 10, 3000


def joined(word: str, look_up: Callable[[str], list[Pronunciation] | None], marks: str) -> list[Pronunciation]:
    """A word's own pronunciations, or else those of its parts in a row. It is cut at `marks`."""
    if own := look_up(word):
        return own
    joints = [place for place in range(1, len(word) - 1) if word[place] in marks]
    for place in joints if len(joints) <= _MOST_JOINTS else ():
        # An apostrophe belongs to one of its sides, and a hyphen may belong to neither.
        cuts = [(place + 1, place + 1), (place, place)] + ([(place, place + 1)] if word[place] == "-" else [])
        for head, tail in cuts:
            if (first := joined(word[:head], look_up, marks)) and (second := joined(word[tail:], look_up, marks)):
                return [a + b for a, b in islice(product(first, second), _MOST_VARIANTS)]
    return []


class SpeltLexicon:
    """`entries` has the words that the file gives directly, and `composed` finds others in its parts."""

    def __init__(self, file: Path, mode: Normalization, by_character: bool = True) -> None:
        spell, whole_words = Normalizer(mode, by_character), Normalizer(mode, by_character=False)
        self.entries: Lexicon = {}
        self._clitics: Lexicon = {}
        self._compounds: list[Compound] = []
        characters: list[Compound] = []
        left_out = []
        for word, variants in read_lexicon(file).items():
            if len(pieces := spell(word)) > 1 and mode:
                compounds = characters if len(whole_words(word)) == 1 else self._compounds
                compounds += [(pieces, phones) for phones in variants]
            elif len(pieces) != 1:
                left_out.append(word)
            elif mode and word.startswith(_APOSTROPHES) != word.endswith(_APOSTROPHES):
                add_variants(
                    self._clitics, f"{pieces[0]}'" if word.endswith(_APOSTROPHES) else f"'{pieces[0]}", variants
                )
            else:
                add_variants(self.entries, pieces[0], variants)
        for clitic, variants in self._clitics.items():
            # A text's goin' is normalised to goin. But l' is not the name of the letter l.
            if len(bare := clitic.strip("'")) > 1 and bare in self.entries:
                add_variants(self.entries, bare, variants)
        self._endings = self._endings_in_use()
        self.warnings = [f"{file}: {message}" for message in spell.warnings()]
        if left_out:
            reason = "normalising leaves nothing of them" if mode else "they hold white space"
            self.warnings.append(f"{file}: left out {len(left_out)} words, because {reason}: {some(left_out)}.")
        if derived := character_pronunciations(self.entries, characters):
            self.entries |= derived
            self.warnings.append(
                f"{file}: each character is a word, so the phones of its longer words were divided among "
                f"{len(derived)} characters: {some(derived)}. To keep whole words, import with --normalize false."
            )

    def composed(self, words: Iterable[str]) -> Lexicon:
        """Pronunciations for those of `words` that have no entry.

        l'ami is made from l' and ami, and john's from john and 's. If the file has peut-être, peut gets its share.
        """
        lacking = set(words) - self.entries.keys()
        found = self._shares(lacking)
        for word in lacking:
            alone = self._clitics.get(f"{word}'", []) + self._clitics.get(f"'{word}", [])
            if variants := alone or joined(word, self._own, "'\u2019-"):
                found[word] = list(dict.fromkeys(variants))
        return dict(sorted(found.items()))

    def _own(self, word: str) -> list[Pronunciation] | None:
        return self._endings.get(word) or self._clitics.get(word) or self.entries.get(word)

    def _endings_in_use(self) -> Lexicon:
        """How endings sound in the file's own words. CMUdict's entry for 's is the letter's name, and not that."""
        heard: dict[str, Counter[Pronunciation]] = defaultdict(Counter)
        for word, variants in self.entries.items():
            stem, _, ending = word.rpartition("'")
            if stem in self.entries and f"'{ending}" in self._clitics:
                heard[f"'{ending}"].update(chain.from_iterable(self._rest(phones, [stem], []) for phones in variants))
        return {
            ending: [phones for phones, _ in counts.most_common(3)]
            for ending, counts in heard.items()
            if counts.total() >= _FEWEST_EXAMPLES
        }

    def _rest(self, phones: Pronunciation, before: list[str], after: list[str]) -> Iterator[Pronunciation]:
        """What remains of the phones without those of the words at their start and their end."""
        for said in islice(product(*(self.entries.get(word, []) for word in before + after)), 100):
            start, end = sum(said[: len(before)], ()), sum(said[len(before) :], ())
            if (rest := phones[len(start) : len(phones) - len(end)]) and start + rest + end == phones:
                yield rest

    def _shares(self, words: set[str]) -> Lexicon:
        """The phones that these words have in the entries that normalising cuts."""
        found: Lexicon = {}
        holding = [(pieces, phones) for pieces, phones in self._compounds if not words.isdisjoint(pieces)]
        for pieces, phones in holding:
            for place, piece in enumerate(pieces):
                if piece in words and (rests := list(self._rest(phones, pieces[:place], pieces[place + 1 :]))):
                    add_variants(found, piece, rests)
        words = words - found.keys()
        for piece, phones in self._aligned([each for each in holding if not words.isdisjoint(each[0])]):
            if piece in words and phones:
                add_variants(found, piece, [phones])
        return {word: variants[:_MOST_VARIANTS] for word, variants in found.items()}

    def _aligned(self, compounds: list[Compound]) -> Iterator[tuple[str, Pronunciation]]:
        """Each word of the compounds, with the phones that an alignment of letters and phones gives it."""
        if not compounds:
            return
        spelt = {(graphemes("".join(pieces)), phones): pieces for pieces, phones in compounds}
        sample = list(self.entries.items())[:: len(self.entries) // _MOST_EXAMPLES + 1]
        examples = [*spelt, *((graphemes(word), variants[0]) for word, variants in sample)]
        for path in align([each for each in examples if max(map(len, each)) <= _MOST_LETTERS] or [(("a",), ("a",))]):
            letters, runs = zip(*path, strict=True)
            pieces = spelt.get((letters, sum(runs, ())), [])
            for piece, end in zip(pieces, accumulate(len(graphemes(piece)) for piece in pieces), strict=True):
                yield piece, sum(runs[end - len(graphemes(piece)) : end], ())
