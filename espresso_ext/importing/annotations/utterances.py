"""Cutting a folder's recordings into the utterances of their TextGrids, ELAN files or subtitles."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path

from rapidfuzz.distance import Indel

from espresso_ext.data.audio import Audio
from espresso_ext.data.ids import file_ids
from espresso_ext.data.text import normalize
from espresso_ext.importing.annotations.choosing import WORDS, contents, is_named, speech_tiers
from espresso_ext.importing.annotations.reading import read_tiers
from espresso_ext.importing.annotations.speakers import name_speakers, person
from espresso_ext.importing.annotations.tiers import Interval, Tier, joined
from espresso_ext.importing.entries import AUDIO_NAME, Entry, Reading
from espresso_ext.importing.folder import plain_name
from espresso_ext.runtime.errors import EspressoError, some

ANNOTATION_SUFFIXES = (".eaf", ".textgrid", ".vtt", ".srt")
"""Of a recording's annotations, the first in this order is read. Each format can say more than the next."""
_PAUSE_LABELS = ("sil", "sp", "spn")
_MAX_PAUSE, _MAX_SECONDS = 0.3, 20.0  # For joining a tier of words into utterances.
_TOLERANCE = 0.0015  # Seconds by which rounding may make neighbouring intervals overlap.
_SAME_WORDS = 0.7  # The share that two versions of one transcript have in common, at least.
_NO_RECORDING = (
    "no recording has this annotation's name. They are paired by name, and not by ELAN's media link. "
    "Put it beside its recording and name it after that, as in ZOOM0001.wav and ZOOM0001.eaf"
)


def with_companions(file: Path) -> list[Path]:
    """A recording with the annotations beside it, or an annotation with its recording."""
    beside = sorted(file.parent.iterdir())
    if AUDIO_NAME.search(file.name):
        return [file, *_pair([file], beside).get(file, [])]
    return [*filter(None, _pair([each for each in beside if AUDIO_NAME.search(each.name)], [file])), file]


def cut_by_annotations(whole: Iterable[Entry], files: list[Path], reading: Reading) -> list[Entry]:
    """Replace the entry of each annotated recording by those of its utterances.

    Without --tier, a .txt or .lab file with the same words comes first: the annotation is then an aligner's output.
    """
    recordings = {Path(entry.where): entry for entry in whole}
    if reading.no_text and not reading.tiers:
        return list(recordings.values())
    paired = _pair(list(recordings), files)
    has_text = {file for file, entry in recordings.items() if entry.text and not reading.tiers}
    for file in sorted(has_text & paired.keys()):
        recordings[file].problem = _conflict(recordings[file].text or "", paired.pop(file))
        reading.note("text", "annotations with the same words are not read (to cut by them, give --tier)")
    if has_text and len(has_text) == len(recordings):
        return list(recordings.values())
    problems = [Entry(str(file), problem=_NO_RECORDING) for file in paired.pop(None, [])]
    tiers: dict[Path, tuple[Path, list[Tier]]] = {}
    for recording in filter(None, paired):
        annotations = paired[recording]
        try:
            file = _choose_file(annotations, recording, reading)
            tiers[recording] = file, _choose_tiers(file, recording, reading)
        except EspressoError as error:
            problems.append(Entry(str(annotations[0]), problem=str(error).replace(str(annotations[0]), "the file")))
    _check_patterns(tiers, reading)
    # A video and the sound taken from it share a name, and are one recording.
    annotated = {plain_name(file.with_suffix("")) for file in paired if file}
    others = [entry for file, entry in recordings.items() if plain_name(file.with_suffix("")) not in annotated]
    return [*others, *_utterances(tiers, recordings, reading), *problems]


def _conflict(transcript: str, annotations: list[Path]) -> str | None:
    """What is wrong, if annotations have labels and none of them has the transcript's words."""
    words, names = normalize(transcript), []
    for file in annotations:
        try:
            tiers = read_tiers(file)
        except EspressoError as error:
            return str(error)
        names += [repr(tier.name or "*") for tier in tiers]
        kinds = [contents(tier) for tier in tiers]
        speakers = ([tier for tier, its in zip(tiers, kinds, strict=True) if its == kind] for kind in (None, WORDS))
        for group in [*speakers, *([tier] for tier in tiers)]:
            said = normalize(" ".join(each.text for each in sorted(chain(*(tier.intervals for tier in group)))))
            if Indel.normalized_similarity(words, said) >= _SAME_WORDS:
                return None
    if not names:
        return None
    return (
        f"its .txt or .lab file and {some(file.name for file in annotations)} have different words. Move away the one "
        f"that is not its transcript, or give --tier to read the annotation: its tiers are {some(names, 20)}"
    )


def _pair(recordings: list[Path], files: list[Path]) -> dict[Path | None, list[Path]]:
    """Each recording's annotations, and under None those that have no recording.

    An annotation belongs to the recording of its name beside it or, failing that, to the only one of that name, if
    the annotation's own folder has no recordings.
    """
    by_stem: dict[str, dict[Path, Path]] = defaultdict(dict)
    for file in sorted(recordings, key=lambda file: file.suffix.lower() not in (".wav", ".flac")):
        for name in (file.stem, file.name):
            by_stem[plain_name(Path(name))].setdefault(file.parent, file)
    paired, audio_folders = defaultdict(list), {file.parent for file in recordings}
    for file in files:
        if file.suffix.lower() in ANNOTATION_SUFFIXES:
            stems = list(accumulate(plain_name(Path(file.stem)).split("."), "{}.{}".format))  # story, story.en
            places = [by_stem[stem] for stem in reversed(stems) if stem in by_stem]
            found = [each[file.parent] for each in places if file.parent in each]
            if file.parent not in audio_folders:
                found = [recording for each in places if len(each) == 1 for recording in each.values()]
            paired[found[0] if found else None].append(file)
    return dict(paired)


def _tag(file: Path, recording: Path) -> str:
    """`en` for story.en.srt."""
    parts = file.stem.split(".")[recording.stem.count(".") + 1 :]
    return ".".join(part for part in parts if f".{part.lower()}" != recording.suffix.lower())


def _is_subtitles(file: Path) -> bool:
    return file.suffix.lower() in (".srt", ".vtt")


def _choose_file(annotations: list[Path], recording: Path, reading: Reading) -> Path:
    named = [file for file in annotations if _tag(file, recording) and is_named(_tag(file, recording), reading.tiers)]
    files = sorted(named or annotations, key=lambda file: ANNOTATION_SUFFIXES.index(file.suffix.lower()))
    rivals = [file for file in files if _is_subtitles(files[0]) or file.suffix.lower() == files[0].suffix.lower()]
    if len({file.with_suffix("") for file in rivals}) > 1:
        raise EspressoError(
            f"{recording.name} has several annotations: {some(str(file) for file in rivals)}.",
            "Keep the one that transcribes the speech, or choose it as --tier en chooses story.en.srt.",
        )
    reading.used.add(files[0])
    reading.note("text", f"the {files[0].suffix} file of each recording")
    return files[0]


def _choose_tiers(file: Path, recording: Path, reading: Reading) -> list[Tier]:
    if not (tiers := read_tiers(file, recording)):
        raise EspressoError("it has no labelled intervals.", "Transcribe the recording, or remove the file.")
    tag, is_subtitles = _tag(file, recording), _is_subtitles(file)
    is_chosen_whole = is_named(tag, reading.tiers) if tag else not any(tier.name for tier in tiers)
    if is_subtitles and (is_chosen_whole or not reading.tiers):
        return tiers
    if reading.tiers:
        chosen = [tier for tier in tiers if is_named(tier.name, reading.tiers)]
        reasons = {tier.name: "not in --tier" for tier in tiers if tier not in chosen}
        if not chosen:
            names = some((repr(name) for name in (tag, *reasons) if name), 20)
            raise EspressoError(
                f"--tier {','.join(reading.tiers)} names none of its tiers: {names}.", "Add one of them."
            )
    else:
        chosen, reasons = speech_tiers(tiers)
    reading.tiers_left_out.update(f"{name or 'unnamed'} ({why})" for name, why in reasons.items())
    return [
        replace(tier, intervals=joined(filter(_has_words, tier.intervals), _MAX_PAUSE, _MAX_SECONDS))
        if not is_subtitles and contents(tier) == WORDS
        else tier
        for tier in chosen
    ]


def _check_patterns(tiers: dict[Path, tuple[Path, list[Tier]]], reading: Reading) -> None:
    """Refuse a part of --tier that chose nothing in any file, since a misspelt name would lose a speaker."""
    names = {tier.name for _, chosen in tiers.values() for tier in chosen}
    names |= {tag for recording, (file, _) in tiers.items() if (tag := _tag(file, recording))}
    if names and (unused := [each for each in reading.tiers if not any(is_named(name, [each]) for name in names)]):
        found = some([*sorted(name or "unnamed" for name in names), *sorted(reading.tiers_left_out)], 20)
        raise EspressoError(
            f"no tier with labels matches {some(map(repr, unused))} of --tier. The files that were read have {found}.",
            "Correct the name, or remove it from --tier.",
        )


def _has_words(interval: Interval) -> bool:
    return interval.text not in _PAUSE_LABELS and bool(normalize(interval.text))


def _utterances(
    tiers: dict[Path, tuple[Path, list[Tier]]], recordings: dict[Path, Entry], reading: Reading
) -> list[Entry]:
    ids = dict(zip(tiers, file_ids(list(tiers)), strict=True))
    people = {ids[recording]: set(map(person, chosen)) for recording, (_, chosen) in tiers.items()}
    speakers = name_speakers(people, {ids[file]: owner for file in ids if (owner := recordings[file].speaker)})
    entries: list[Entry] = []
    wordless, crosstalk = Counter[str](), 0
    for recording, (file, chosen) in tiers.items():
        spoken: list[Interval] = []
        for tier in chosen:
            wordless.update(each.text for each in tier.intervals if not _has_words(each))
            speech = replace(tier, intervals=list(filter(_has_words, tier.intervals)))
            entries += (found := list(_entries(file, speech, recording, speakers[ids[recording], person(tier)])))
            spoken += (each for each, entry in zip(speech.intervals, found, strict=True) if not entry.problem)
        crosstalk += sum(each.start < end - 0.1 for each, end in _with_latest_end(sorted(spoken)))
    if tiers:
        taken = dict.fromkeys(tier.name or "unnamed" for _, chosen in tiers.values() for tier in chosen)
        reading.note("tiers", some(taken, 10))
        reading.report["speakers"] = ["from the tiers (if those are wrong, give --tier or --speaker-pattern)"]
    if left_out := sorted(reading.tiers_left_out):
        reading.note("tiers", f"left out {some(left_out, 20)}")
    if wordless:
        reading.note("tiers", f"left out {wordless.total()} intervals with no words: {some(map(repr, wordless))}")
    if crosstalk:
        reading.warnings.append(f"{crosstalk} utterances start while another speaker is talking, and are kept.")
    return entries


def _entries(file: Path, tier: Tier, recording: Path, speaker: str) -> Iterator[Entry]:
    place = f"{file}, tier {tier.name!r}" if tier.name else file
    for (start, end, text), latest_end in _with_latest_end(tier.intervals):
        where = f"{place}, {start:.3f} to {end:.3f} s"
        entry = Entry(where, replace(Audio.of_file("", recording.absolute()), start=start, end=end), text, speaker)
        if not 0 <= start < end < float("inf"):
            entry.problem = "it does not end after it starts. Correct its times"
        elif start < latest_end - _TOLERANCE:
            entry.problem = f"it overlaps an interval that ends at {latest_end:.3f} s. Move one of the two boundaries"
        yield entry


def _with_latest_end(intervals: list[Interval]) -> Iterator[tuple[Interval, float]]:
    """Each of the sorted intervals, with the latest end among those before it."""
    return zip(intervals, accumulate((each.end for each in intervals), max, initial=0.0), strict=False)
