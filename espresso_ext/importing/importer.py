"""Checking a corpus's entries, and writing them as a data dir."""

import re
import unicodedata
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from espresso_ext.data.audio import Audio, BadAudio
from espresso_ext.data.datadir import RESERVED_WORDS, Tables, table_names, write_tables
from espresso_ext.data.fingerprints import audio_id
from espresso_ext.data.text import RULES_VERSION, Normalizer, mode_for
from espresso_ext.importing.annotations.channels import with_own_channels
from espresso_ext.importing.entries import READER_VERSION, Entry, Reading, below_common_folder, set_named
from espresso_ext.importing.naming import Sound, tables_of
from espresso_ext.importing.retrying import RetryingOutput
from espresso_ext.importing.shards.unpacking import list_entries, unpack
from espresso_ext.importing.sources import find_dataset, read_source
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, is_unprintable, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.sharding import split
from espresso_ext.runtime.values import Normalization

MAX_TRANSCRIBED_SECONDS, MAX_WORDS = 600, 5000  # The time to align an utterance grows with the product of the two.
_LONG_SECONDS, _ROUNDING_SECONDS, _SHOWN = 60, 1, 200
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")  # Control characters, and bytes that are not UTF-8.
_BAD_FILE_NAME = re.compile(r"[\n\r\x00\ud800-\udfff]|\s$")
_CUT_THEM = "Give the utterances' times, or --align-with <a recognizer> to run.sh or segment_recordings.py"
_Heard = tuple[float, tuple[int, int, int]]  # A segment's seconds, and its recording's header.


@dataclass(frozen=True)
class ImportOptions:
    normalize: Normalization | None  # With None, transcripts are normalised unless they come from a speech toolkit.
    no_text: bool
    skip_bad: bool
    speaker_pattern: str | None
    language: str | None = None


class Corpus:
    """A corpus's checked entries. With `is_uncut`, they may be of any length, and their text stays as it is written."""

    def __init__(self, paths: Sequence[Path], reading: Reading, options: ImportOptions, is_uncut: bool = False) -> None:
        source, dataset = paths[0], find_dataset(paths, reading, options.skip_bad)
        self._dataset, self._dataset_id = dataset, dataset and dataset.id()
        entries = list_entries(dataset) if dataset else list(read_source(source, reading))
        if not entries:
            raise EspressoError(f"{source} has no recordings.", "Give a folder of audio files, a table or a manifest.")
        if reading.columns and "columns" not in reading.report:
            raise EspressoError(f"{source} is not a table with those columns.", "Give the table, or no --*-column.")
        if reading.tiers and "tiers" not in reading.report and not any(entry.problem for entry in entries):
            raise EspressoError(f"{source} has no TextGrids, ELAN files or subtitles to read.", "Give no --tier.")
        self.source, self.entries, self.options = source, entries, options
        self.has_text = not options.no_text and any(entry.text for entry in entries)
        self._is_limited = self.has_text and not is_uncut
        self.with_empty_text = [entry.where for entry in entries if entry.text == ""]
        mode = True if options.normalize is None else options.normalize
        self.spell = Normalizer(mode_for((entry.text or "" for entry in entries), mode), language=options.language)
        _check_entries(entries, options, self.spell if self.has_text else None, is_uncut)
        _split_by_names(entries, reading)
        if options.speaker_pattern:
            reading.report["speakers"] = ["from --speaker-pattern"]
        facts = [astuple(replace(entry, where="")) for entry in entries]
        recordings = {entry.audio.source: entry.audio for entry in entries if entry.audio}.values()
        folders = {path.parent if path.name == "wav.scp" else path for path in reading.used}
        tables = (path / name for path in folders if (path / "wav.scp").is_file() for name in table_names(path))
        self._id = digest([facts, audio_id(filter(Audio.exists, recordings))], [*reading.used, *tables])

    def id(self, out_dir: Path) -> str:
        """A fingerprint for the step that writes `out_dir`. A dataset's clips are copied there, so its path matters."""
        return digest([self._id, self._dataset_id, str(out_dir.absolute())]) if self._dataset else self._id

    def decode(self, out: Output, jobs: Jobs) -> tuple[list[Sound], list[str]]:
        """The usable entries, and a line for each of the others. Those are refused, unless --skip-bad is given."""
        if self._dataset:
            unpack(self._dataset, self.entries, out, jobs)
        sound = _decode_all(self.entries, self._is_limited, out, jobs)
        problems = [_printable(f"{each.where}: {each.problem.rstrip('.')}.") for each in self.entries if each.problem]
        if problems and not (self.options.skip_bad and sound):
            raise _refusal(problems, len(self.entries), out)
        return with_own_channels(sound), problems

    def make(self, out: Output, build: Callable[[Output], Result]) -> Result:
        """Run a step that calls `decode`. It is run again once a recording that it left out has become usable."""
        listed = {number: each.audio for number, each in enumerate(self.entries) if each.audio and not each.problem}

        @cache
        def is_still_bad(number: int) -> bool:
            [heard] = _hear([[listed[number]]]).values()
            return bool(_problem_of_audio(self.entries[number], heard, self._is_limited))

        def is_final(result: Result) -> bool:
            return all(map(is_still_bad, result["bad_audio"]))

        def build_and_list(out: Output) -> Result:
            return build(out) | {"bad_audio": [number for number in listed if self.entries[number].problem]}

        settings = vars(self.options) | {"reader": READER_VERSION, "text_rules": RULES_VERSION} | out.settings
        retrying = RetryingOutput(out.path, out.step, settings, out.inputs, editable=True, is_final=is_final)
        return retrying.make(build_and_list)


def import_data(paths: Sequence[Path], reading: Reading, options: ImportOptions, out_dir: Path, jobs: Jobs) -> Result:
    corpus = Corpus(paths, reading, options)

    def build(out: Output) -> Result:
        sound, problems = corpus.decode(out, jobs)
        tables = tables_of(sound, out)
        write_tables(out.work, tables)
        warnings = reading.warnings + corpus.spell.warnings()
        if problems:
            write_lines(out.work / "left_out.txt", problems)
            warnings.append(f"left out {len(problems)} of {len(corpus.entries)} entries: see {out_dir}/left_out.txt.")
        warnings += _warnings(corpus, tables, sound)
        return {"summary": _summary(tables, sound, reading, corpus.spell), "warnings": warnings}

    return corpus.make(Output(out_dir, "import_data", {}, {"entries": corpus.id(out_dir)}), build)


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace(".\n", ". "))


def _check_entries(entries: list[Entry], options: ImportOptions, spell: Normalizer | None, is_uncut: bool) -> None:
    """Set each entry's final text and speaker, and find the problems that show without decoding any audio."""
    seen: dict[tuple, Entry] = {}
    spellings: dict[str, str] = {}
    for entry in entries:
        audio, text = entry.audio, entry.text or ""
        if entry.problem or not audio:
            continue
        words = []
        if spell:
            words = text.split() if entry.is_prepared and options.normalize is None else spell(text)
        first = seen.setdefault((audio.source, audio.start, audio.end, audio.channel), entry)
        if options.speaker_pattern:
            found = re.search(options.speaker_pattern, audio.source)
            entry.speaker = found and found[1 if found.re.groups else 0]
        if _BAD_FILE_NAME.search(audio.source):
            entry.problem = "its file name has a line break, a final space, or bytes that are not UTF-8. Rename it"
        elif first is not entry and not entry.is_prepared:
            entry.problem = f"it has the same audio as {first.where}. Keep one, or give --start-column and --end-column"
        elif entry.split is not None and not set_named(entry.split):
            entry.problem = f"the split is {entry.split!r}. Write train, dev or test, or give another --split-column"
        elif options.speaker_pattern and not entry.speaker:
            entry.problem = f"--speaker-pattern {options.speaker_pattern} finds no speaker in {audio.source}"
        elif spell and text.strip() and not (words or entry.is_prepared):
            entry.problem = (
                f"its transcript, {text[:60]!r}, has only tags or punctuation, which normalising drops. "
                "Write the words that are said, or give --normalize false to keep tags"
            )
        elif spell and (entry.text is None or not (words or entry.is_prepared)):
            entry.problem = "it has no transcript. Add one, or give --no-text to make only tokens"
        elif bad := [w for w in words if w in RESERVED_WORDS or _UNPRINTABLE.search(w) or is_unprintable(w)]:
            entry.problem = f"{bad[0]!r} is reserved or unprintable. Remove it, or give --normalize true"
        elif len(words) > MAX_WORDS and not is_uncut:
            entry.problem = f"its transcript is longer than the limit of {MAX_WORDS} words. {_CUT_THEM}"
        entry.text = (entry.text if is_uncut else " ".join(words)) if spell else None
        entry.speaker = name = entry.speaker and unicodedata.normalize("NFC", entry.speaker)
        if name and not entry.is_prepared:  # Ben and BEN are one person, who must not be in both train and test.
            entry.speaker = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().strip("."), name)


def _split_by_names(entries: list[Entry], reading: Reading) -> None:
    """An entry with no split of its own takes the set in the name of its list or, failing that, of its folders."""
    unsplit = [each for each in entries if not (each.problem or each.split)]
    names = [each.listed_in for each in unsplit]
    if not any(each.split or each.is_prepared or any(map(set_named, each.listed_in)) for each in entries):
        names = below_common_folder([Path(each.audio.source).parent for each in unsplit if each.audio])
    sets = {parts: next((part for part in parts if set_named(part)), "") for parts in sorted(set(names))}
    named = list(dict.fromkeys(name for name in sets.values() if name))
    others = ["/".join(parts) or "." for parts, name in sets.items() if not name]
    if not named or reading.folder_splits is False:
        return
    if others and reading.folder_splits is None:
        raise EspressoError(
            f"{some(named)} may name train, dev or test sets, but there are also recordings in {some(others)}.",
            "If those names are sets, give --folder-splits true to train on the rest. If not, give it as false.",
        )
    reading.note("splits", f"from the names {some(named, 10)} (--folder-splits false ignores them)")
    for entry, parts in zip(unsplit, names, strict=True):
        entry.split = set_named(sets[parts])


def _decode_all(entries: list[Entry], has_text: bool, out: Output, jobs: Jobs) -> list[Sound]:
    """Decode all the audio, since a header can look whole when the rest is not. Each recording goes to one job."""
    usable = [(entry, entry.audio) for entry in entries if entry.audio and not entry.problem]
    recordings = defaultdict(list)
    for _, audio in usable:
        recordings[audio.source].append(audio)
    parts = split({source: len(segments) for source, segments in recordings.items()}, jobs.nj)
    heard = ChainMap(*jobs.call(out, _hear, [([recordings[source] for source in part],) for part in parts]))
    for entry, audio in usable:
        entry.problem = _problem_of_audio(entry, heard[audio], has_text)
    return [Sound(entry, audio, *heard[audio]) for entry, audio in usable if not entry.problem]


def _hear(recordings: list[list[Audio]]) -> dict[Audio, _Heard | str]:
    """What each segment holds, or else its problem."""
    heard: dict[Audio, _Heard | str] = {}
    for segments in recordings:
        header = None
        for audio in segments:
            try:
                header = header or audio.header()
                rate = header[1]
                heard[audio] = sum(map(len, audio.blocks(rate, keep_int16=True))) / rate, header
            except BadAudio as error:
                heard[audio] = str(error).removeprefix(f"utterance {audio.utterance}: ").split("\n")[0]
                if not header:  # The recording cannot be opened, so its other segments have the same problem.
                    heard |= dict.fromkeys(segments, heard[audio])
                    break
    return heard


def _problem_of_audio(entry: Entry, heard: _Heard | str, has_text: bool) -> str | None:
    if isinstance(heard, str):
        return heard
    seconds, (samples, rate, _) = heard
    if has_text and seconds > MAX_TRANSCRIBED_SECONDS:
        limit = f"it lasts {seconds:.0f} s, and the limit for one transcript is {MAX_TRANSCRIBED_SECONDS} s"
        return f"{limit}. {_CUT_THEM}. --no-text makes only tokens"
    if seconds and entry.samples is not None and abs(entry.samples - samples) > rate / 4:
        return f"the list gives it {entry.samples} samples, but it has {samples}. Make the list again"
    if seconds and entry.seconds and abs(entry.seconds - seconds) > _ROUNDING_SECONDS:
        remedy = "Correct it, add its start if it is a segment, or leave that column out with --ignore-columns"
        return f"the list gives it {entry.seconds:g} s, but it lasts {seconds:.2f} s. {remedy}"
    return None if seconds else "its audio is empty"


def _refusal(problems: list[str], total: int, out: Output) -> EspressoError:
    write_lines(log := out.log / "problems.txt", problems)
    lines = [f"{len(problems)} of the {total} entries have a problem (all are in {log}):", *problems[:_SHOWN]]
    remedy = "Correct them, or give --skip-bad to go on without them." if len(problems) < total else "Correct them."
    if all(" is missing" in each for each in problems):
        remedy += " If the list has relative paths, give the folder where they start as --audio-dir."
    return EspressoError("\n".join(lines), remedy)


def _warnings(corpus: Corpus, tables: Tables, sound: list[Sound]) -> Iterator[str]:
    if long := [each.entry.where for each in sound if corpus.has_text and each.seconds > _LONG_SECONDS]:
        yield f"{len(long)} transcripts are too long to train well: {some(long, 3)}. {_CUT_THEM}."
    if not (corpus.has_text or corpus.options.no_text):
        yield "the transcripts are missing or empty. If a column has them, give --text-column."
    if digits := [key for key, text in tables.get("text", {}).items() if re.search(r"\d", text)]:
        yield f"{len(digits)} transcripts have digits, which are better as words: {some(digits, 3)}."


def _summary(tables: Tables, sound: list[Sound], reading: Reading, spell: Normalizer) -> str:
    def tally(values: Iterable[object]) -> str:
        return ", ".join(f"{value} ({count})" for value, count in Counter(values).most_common(8))

    seconds, speakers = [each.seconds for each in sound], Counter(tables["utt2spk"].values())
    words = Counter(word for text in tables.get("text", {}).values() for word in text.split())
    vocabulary = f"{words.total()} words, of {len(words)} types and {len(set(''.join(words)))} different characters"
    reading.note("text", f"{vocabulary}. {spell.summary()}" if words else "no transcripts")
    has_speakers = any(each.entry.speaker for each in sound)
    reading.note("speakers", f"{len(speakers)}: {some(speakers)}" if has_speakers else "not known")
    reading.note("splits", tally(tables.get("utt2split", {}).values()) or "none given")
    reading.note("rates", tally(f"{each.header[1]} Hz" for each in sound))
    reading.note("channels", tally(each.header[2] for each in sound))
    reading.note("durations", "{:.2f} s to {:.2f} s, median {:.2f} s".format(*np.percentile(seconds, [0, 100, 50])))
    lines = (f"  {topic:<11} {_printable('; '.join(notes))}" for topic, notes in reading.report.items())
    return "\n".join([f"{len(sound)} utterances, {sum(seconds) / 3600:.2f} hours ({sum(seconds):.0f} s)", *lines])
