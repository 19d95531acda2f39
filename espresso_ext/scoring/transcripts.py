"""Scoring transcripts that another recognizer wrote, against the same references as our own systems."""

import html
import re
from dataclasses import dataclass
from pathlib import Path

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.numerals import locale_of, numerals_of
from espresso_ext.data.tables import read_table
from espresso_ext.data.text import RULES_VERSION
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.output import Output, Result, finished, is_step, read_record
from espresso_ext.scoring.comparison import SETS
from espresso_ext.scoring.details import write_details
from espresso_ext.scoring.respelling import Respeller, language_of_numbers
from espresso_ext.scoring.rules import Rules
from espresso_ext.scoring.score import lost_warnings, read_references, write_set
from espresso_ext.scoring.wer import Transcripts

STEP = "score_transcripts"


@dataclass(frozen=True)
class Transcribed:
    """A data dir's references, with another recognizer's text for them."""

    references: Transcripts
    speakers: dict[str, str]
    texts: dict[str, str]
    rules: Rules
    language: str
    files: list[Path]
    """The files that all this was read from."""

    @classmethod
    def open(cls, data_dir: Path, source: Path, rules: Rules, language: str | None = None) -> "Transcribed":
        """`source` is a folder of `transcribe_with_encoder`, or a table of texts."""
        if language and not locale_of(language):
            raise EspressoError(f"--language {language} is not a language.", "Give a code, such as en, de or pt-BR.")
        data = DataDir(data_dir)
        references = read_references(data, rules)
        is_folder = source.is_dir()
        if is_folder:
            source = finished(source, "text", "the encoder's transcripts", 7)
            language = language or read_record(source.parent)["result"].get("language")
        texts = read_table(source, "utterance [words...]") if source.exists() else {}
        if unknown := [key for key in texts if key not in references]:
            raise EspressoError(
                f"{source} has utterances that {data_dir} lacks: {some(unknown, 3)}.",
                "Give the transcripts of this data dir, as lines of `utterance words...` with no header.",
            )
        if garbled := [key for key, text in texts.items() if "\x1b" in text]:
            raise EspressoError(f"{source} has a terminal's colour codes in {some(garbled, 3)}.", "Remove them.")
        texts = {key: re.sub(r"&#?\w+;", lambda found: html.unescape(found[0]), text) for key, text in texts.items()}
        if not is_folder and not any(texts.values()):
            raise EspressoError(
                f"{source} {'has no words' if source.exists() else 'does not exist'}.",
                "Give a file of `utterance words...` lines, or a folder that transcribe_with_encoder.py wrote.",
            )
        language, files = language or language_of_numbers(texts, references), [source, *data.files("text", "utt2spk")]
        return cls(references, data.speakers_if_any(), texts, rules, language, files)

    def hypotheses(self) -> Transcripts:
        respell = Respeller(self.references.values(), self.language, self.rules.unify)
        return {key: self.rules(respell(text, self.references[key])) for key, text in self.texts.items()}


def has_transcripts(source: Path) -> bool:
    """False if the folder's record says that its encoder cannot transcribe."""
    is_finished = is_step(source) and not (source / "partial").exists()
    return not is_finished or read_record(source)["result"].get("can_transcribe", True)


def score_transcripts(dev: Transcribed, test: Transcribed, out_dir: Path) -> Result:
    """Write a score dir like that of `score`, but without weights or a CTM."""
    transcribed = {"dev": dev, "test": test}

    def build(out: Output) -> Result:
        sets = {}
        for name, each in transcribed.items():
            folder, hypotheses = out.work / SETS[name], each.hypotheses()
            sets[name] = write_set(folder, each.references, hypotheses)
            write_details(folder / "wer_details", each.references, hypotheses, each.speakers)
        warnings = list(lost_warnings(sets))
        if not numerals_of(dev.language) and any(
            map(str.isdecimal, "".join([*dev.texts.values(), *test.texts.values()]))
        ):
            warnings.append(
                f"the words for numbers in the language {dev.language} are not known, so digits stay digits."
            )
        return {"summary": f"dev {sets['dev']['wer']:.2f}%", "warnings": warnings, "notes": dev.rules.notes()} | sets

    inputs = {
        name: digest(vars(each) | {"files": None, "rules": None}, each.files) for name, each in transcribed.items()
    }
    return Output(
        out_dir, STEP, {"text_rules": RULES_VERSION, "rules": dev.rules.name}, inputs | dev.rules.inputs()
    ).make(build)
