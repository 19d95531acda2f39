"""Aligning a whole corpus in jobs, for align_text.py and segment_recordings.py."""

import os
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from espresso_ext.alignment.aligner import Aligner, Alignment, Transcribed
from espresso_ext.alignment.arpabet import english_dictionary, equivalents, respelt
from espresso_ext.alignment.models import Models
from espresso_ext.alignment.spelling import pronounce
from espresso_ext.data.text import normalize
from espresso_ext.encoders.feature_source import FeatureSource
from espresso_ext.encoders.to_store import encoder_id
from espresso_ext.importing.importer import Corpus
from espresso_ext.importing.naming import Sound
from espresso_ext.kaldi.forced import lang_lexicon
from espresso_ext.kaldi.programs import kaldi_search_path
from espresso_ext.lm.lexicon import Lexicon, phones_of, read_lexicon
from espresso_ext.recognition.packing import read_header
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest_files, require, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output
from espresso_ext.runtime.sharding import split
from espresso_ext.stores.spec import FrameSpec

GUESSES = "guessed_words.txt"
METHOD_VERSION = 3
"""It is among a step's settings, and is raised when the same inputs come to give another alignment."""
_BATCH_SECONDS = 1800
"""Shorter utterances share a decoding graph until they add up to this."""

Batch = list[Transcribed]


@dataclass(frozen=True)
class Aligning:
    """What to align with."""

    models: Models
    lexicon: Path | None
    """Pronunciations that add to the experiment's, or replace them."""
    device: str
    encoder: str | None

    @classmethod
    def load(cls, experiment: Path, lexicon: Path | None, device: str, encoder: str | None) -> "Aligning":
        os.environ["PATH"] = kaldi_search_path()  # As transcribe.py, these steps work without path.sh.
        return cls(Models.find(experiment), lexicon, device, encoder)

    def identities(self) -> dict[str, str]:
        """The inputs of a step that aligns, apart from its corpus."""
        inputs, recognizer = {"models": self.models.id()}, self.models.recognizer
        if self.lexicon:
            inputs["lexicon"] = digest_files(require(self.lexicon, "the lexicon", 2))
        spec = FrameSpec.from_dict(read_header(recognizer)["inputs"]["spec"])
        if not spec.is_foreign:  # Loading the recognizer refuses another tool's features.
            inputs["encoder"] = encoder_id(FeatureSource.like(spec, "fp32", recognizer, self.encoder, "cpu").checkpoint)
        return inputs

    def align(self, corpus: Corpus, sound: list[Sound], out: Output, jobs: Jobs) -> tuple[list[Alignment], list[str]]:
        """An alignment for each utterance, and warnings on the words that the lexicon lacks."""
        texts, lexicon = [each.entry.text or "" for each in sound], lang_lexicon(self.models.lang)
        own = self._with_own(lexicon)
        lacks_words = set(chain.from_iterable(map(normalize, texts))) - {word.lower() for word in own}
        units = self.models.gmm.units
        dictionary = english_dictionary(lexicon) if lacks_words and not units else {}
        tokens, guessed = pronounce(texts, own, corpus.spell.mode, dictionary, units)
        warnings = []
        if guessed:
            write_lines(out.work / GUESSES, (" ".join([word, *guessed[word][0]]) for word in sorted(guessed)))
            warnings.append(
                f"guessed how to say {len(guessed)} words: see {GUESSES}. Give a corrected copy as --lexicon."
            )
        if unsaid := Counter(token.spelling for each in tokens for token in each if not all(token.pieces)):
            names = some(word for word, _ in unsaid.most_common())
            warnings.append(
                f"{len(unsaid)} words have no pronunciation, and match any speech: {names}. Give --lexicon."
            )

        calls = []
        for job, part in enumerate(split({str(n): each.seconds for n, each in enumerate(sound)}, jobs.nj)):
            utterances = [Transcribed(sound[number].audio, tokens[number]) for number in map(int, part)]
            batches = _batches(utterances, [sound[number].seconds for number in map(int, part)])
            calls.append((self, batches, out.work / f".search.{job}"))
        return [each for answer in jobs.call(out, _align_batches, calls) for each in answer], warnings

    def _with_own(self, lexicon: Lexicon) -> Lexicon:
        phones = phones_of(lexicon)
        own = respelt(read_lexicon(self.lexicon), equivalents(phones)) if self.lexicon else {}
        if strange := phones_of(own) - phones:
            raise EspressoError(
                f"{self.lexicon} has phones that the experiment lacks: {some(sorted(strange))}.",
                f"Use these: {' '.join(sorted(phones))}.",
            )
        replaced = {word.lower() for word in own}
        return {word: variants for word, variants in lexicon.items() if word.lower() not in replaced} | own


def require_transcripts(corpus: Corpus, alternative: str) -> None:
    """Refuse a corpus that has no text to align. `alternative` ends the advice on what to do instead."""
    if corpus.has_text:
        return
    if corpus.options.no_text:
        raise EspressoError("aligning needs the transcripts, which --no-text ignores.", "Leave out --no-text.")
    if unreadable := [f"{entry.where}: {entry.problem.rstrip('.')}" for entry in corpus.entries if entry.problem]:
        raise EspressoError(f"{corpus.source} has no usable transcripts. {some(unreadable, 3)}.", "Correct that.")
    if empty := corpus.with_empty_text:
        raise EspressoError(f"the transcript is empty for {some(empty)}.", "Write in it what is said, and save it.")
    raise EspressoError(f"{corpus.source} has no transcripts.", f"Put story.txt beside story.wav, or {alternative}.")


def _batches(utterances: list[Transcribed], durations: list[float]) -> list[Batch]:
    batches, total = list[Batch](), 0.0
    for utterance, seconds in zip(utterances, durations, strict=True):
        if not batches or total > _BATCH_SECONDS:
            batches.append([])
            total = 0
        batches[-1].append(utterance)
        total += seconds
    return batches


def _align_batches(aligning: Aligning, batches: list[Batch], scratch: Path) -> list[Alignment]:
    aligner = Aligner(aligning.models, aligning.device, aligning.encoder)
    return [each for batch in batches for each in aligner.align(batch, scratch)]
