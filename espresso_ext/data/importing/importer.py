"""Checking a corpus's entries, and writing them as a data dir."""

import os
import re
from collections import Counter
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from espresso_ext.data.audio import Audio
from espresso_ext.data.datadir import RESERVED_WORDS, Tables, write_tables
from espresso_ext.data.importing.entries import Entry, Reading, set_named
from espresso_ext.data.importing.naming import Sound, tables_of
from espresso_ext.data.importing.sources import read_source
from espresso_ext.data.text import normalize
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest, is_unprintable, write_lines
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output, Result
from espresso_ext.runtime.sharding import split

MAX_TRANSCRIBED_SECONDS, MAX_WORDS = 600, 5000
"""Aligning an utterance takes time in the product of the two."""
_SHOWN = 200


@dataclass(frozen=True)
class ImportOptions:
    normalize: bool | None
    """With None, all but a speech toolkit's transcripts are."""
    no_text: bool
    skip_bad: bool
    speaker_pattern: str | None


@dataclass(frozen=True)
class Heard:
    seconds: float
    rate: int
    channels: int
    samples: int


def import_data(source: Path, reading: Reading, options: ImportOptions, out_dir: Path, jobs: Jobs) -> Result:
    if not (entries := list(read_source(source, reading))):
        raise EspressoError(
            " ".join([f"{source} has no recordings.", *reading.warnings]),
            "Give a folder of audio files, a table or a manifest.",
        )
    has_text = not options.no_text and any(entry.text for entry in entries)
    _check_entries(entries, options, has_text)
    _split_by_folders(entries)
    if options.speaker_pattern:
        reading.speakers_from = "--speaker-pattern"

    def build(out: Output) -> Result:
        pending, sound, heard = [(entry, entry.audio) for entry in entries if entry.audio and not entry.problem], [], []
        for (entry, audio), found in zip(pending, _listen(out, [audio for _, audio in pending], jobs), strict=True):
            entry.problem = found if isinstance(found, str) else _fault_of_audio(entry, found, has_text)
            if isinstance(found, Heard) and not entry.problem:
                sound.append(Sound(entry, audio, found.seconds))
                heard.append(found)
        problems = [_printable(f"{entry.where}: {entry.problem.rstrip('.')}.") for entry in entries if entry.problem]
        if problems and not (options.skip_bad and sound):
            raise _refusal(problems, len(entries), out)
        tables = tables_of(sound)
        write_tables(out.work, tables)
        warnings = list(dict.fromkeys(reading.warnings))
        if problems:
            write_lines(out.work / "left_out.txt", problems)
            warnings.append(f"left out {len(problems)} of {len(entries)} entries: see {out_dir / 'left_out.txt'}.")
        if off := [entry.where for entry, _, found in sound if entry.seconds and abs(entry.seconds - found) > 0.5]:
            warnings.append(
                f"{len(off)} recordings do not have their stated duration, and are taken whole: {some(off, 3)}."
            )
        if digits := [key for key, text in tables.get("text", {}).items() if re.search(r"\d", text)]:
            warnings.append(
                f"{len(digits)} transcripts have digits, which are best written as said: {some(digits, 3)}."
            )
        return {"summary": _summary(tables, heard, reading), "warnings": warnings}

    facts = [(astuple(entry)[1:], _status(entry.audio)) for entry in entries]
    return Output(out_dir, "import_data", vars(options), {"entries": digest(facts)}).make(build)


def _status(audio: Audio | None) -> object:
    try:
        return audio and audio.identity()
    except (EspressoError, OSError, ValueError):
        return None


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda letter: ascii(letter[0])[1:-1], text)


def _check_entries(entries: list[Entry], options: ImportOptions, has_text: bool) -> None:
    """Settle each one's text and speaker, and find the faults that need no audio."""
    seen: dict[tuple, Entry] = {}
    for entry in entries:
        if entry.problem or not (audio := entry.audio):
            continue
        said = entry.text or ""
        words = (
            normalize(said)
            if (not entry.is_prepared if options.normalize is None else options.normalize)
            else said.split()
        )
        first = seen.setdefault((audio.source, audio.start, audio.end, audio.channel), entry)
        if options.speaker_pattern:
            found = re.search(options.speaker_pattern, audio.source)
            entry.speaker = found and found[min(found.re.groups, 1)]
        if re.search(r"[\n\r\x00\ud800-\udfff]|\s$", audio.source):
            entry.problem = (
                "its file's name has a line break, a space at its end, or bytes that are no UTF-8. Rename it"
            )
        elif first is not entry and not entry.is_prepared:
            entry.problem = f"it has the same audio as {first.where}. Keep one"
        elif options.speaker_pattern and not entry.speaker:
            entry.problem = f"--speaker-pattern {options.speaker_pattern} finds no speaker in {audio.source}"
        elif has_text and (entry.text is None or not (words or entry.is_prepared)):
            entry.problem = "it has no transcript. Add one, or give --no-text to make tokens alone"
        elif has_text and (bad := [w for w in words if w in RESERVED_WORDS or _printable(w) != w or is_unprintable(w)]):
            entry.problem = f"{bad[0]!r} is reserved or unprintable. Remove it, or give --normalize true"
        elif has_text and len(words) > MAX_WORDS:
            entry.problem = f"its transcript is past the limit of {MAX_WORDS} words. Cut it into segments"
        entry.text = " ".join(words) if has_text else None


def _split_by_folders(entries: list[Entry]) -> None:
    """Folders named train, dev or test give the splits, unless the corpus has given any in another way."""
    if not any(entry.split or entry.is_prepared for entry in entries):
        folders = [(entry, Path(entry.audio.source).parent) for entry in entries if entry.audio and not entry.problem]
        root = os.path.commonpath([folder for _, folder in folders] or [Path()])
        for entry, folder in folders:
            entry.split = next(filter(None, map(set_named, folder.relative_to(root).parts)), None)


def _listen(out: Output, audio: list[Audio], jobs: Jobs) -> list[Heard | str]:
    """Decode all the audio, since a header can look whole when the rest is not."""
    order = sorted(range(len(audio)), key=lambda number: (audio[number].source, audio[number].start))
    parts = [list(map(int, part)) for part in split(dict.fromkeys(map(str, order), 1), jobs.nj)]
    answers = jobs.call(out, _hear, [([audio[number] for number in part],) for part in parts])
    heard = dict(zip(order, (each for answer in answers for each in answer), strict=True))
    return [heard[number] for number in range(len(audio))]


def _hear(audio: list[Audio]) -> list[Heard | str]:
    heard: list[Heard | str] = []
    for each in audio:
        try:
            samples, rate, channels = each.header()
            heard.append(Heard(sum(map(len, each.blocks(rate))) / rate, rate, channels, samples))
        except EspressoError as error:
            problem, remedy = str(error).removeprefix(f"utterance {each.utterance}: ").rsplit("\n", 1)
            heard.append(f"{problem} {remedy}" if "ffmpeg" in remedy else problem)
        except OSError as error:
            heard.append(f"{each.source}: {error.strerror}")
    return heard


def _fault_of_audio(entry: Entry, heard: Heard, has_text: bool) -> str | None:
    if not heard.seconds:
        return "its audio is empty"
    if has_text and heard.seconds > MAX_TRANSCRIBED_SECONDS:
        return (
            f"it lasts {heard.seconds:.0f} s, past the limit of {MAX_TRANSCRIBED_SECONDS} s for one transcript. "
            "Give segments with a start and an end, or --no-text to make tokens alone"
        )
    if entry.samples is not None and abs(entry.samples - heard.samples) > heard.rate / 4:
        return f"the list gives it {entry.samples} samples, but it has {heard.samples}. Make the list again"
    return None


def _refusal(problems: list[str], total: int, out: Output) -> EspressoError:
    write_lines(out.log / "problems.txt", problems)
    more = [f"and {len(problems) - _SHOWN} more, all in {out.log / 'problems.txt'}."] * (len(problems) > _SHOWN)
    remedy = "Mend them, or give --skip-bad to go on without them." if len(problems) < total else "Mend them."
    return EspressoError(
        "\n".join([f"{len(problems)} of the {total} entries have a problem:", *problems[:_SHOWN], *more]),
        remedy
        + " If the recordings lie elsewhere, give --audio-dir." * all(" is missing" in each for each in problems),
    )


def _summary(tables: Tables, heard: list[Heard], reading: Reading) -> str:
    def tally(counts: Counter, unit: str = "") -> str:
        return ", ".join(f"{name}{unit} ({count})" for name, count in counts.most_common(8))

    seconds, speakers = np.array([each.seconds for each in heard]), Counter(tables["utt2spk"].values())
    words = Counter(word for text in tables.get("text", {}).values() for word in text.split())
    letters = len({letter for word in words for letter in word})
    rows = {
        "read as": "; ".join(dict.fromkeys(reading.notes)) or "a folder of recordings",
        "speakers": "not known"
        if all(key == name for key, name in tables["utt2spk"].items())
        else f"{len(speakers)}, by {reading.speakers_from}: {some(speakers)}",
        "rates": tally(Counter(each.rate for each in heard), " Hz"),
        "channels": tally(Counter(each.channels for each in heard)),
        "durations": "{:.2f} s to {:.2f} s, with a median of {:.2f} s".format(*np.percentile(seconds, [0, 100, 50])),
        "vocabulary": f"{len(words)} words of {letters} characters, in {words.total()} running"
        if words
        else "no transcripts",
        "splits": tally(Counter(tables.get("utt2split", {}).values())) or "none given",
    }
    lines = (f"  {name:<11} {value}" for name, value in rows.items())
    return "\n".join([f"{len(heard)} utterances, {seconds.sum() / 3600:.2f} hours ({seconds.sum():.0f} s)", *lines])
