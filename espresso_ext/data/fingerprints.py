"""Fingerprints of utterances' audio, by which a step tells whether its result is up to date."""

from collections.abc import Iterable
from pathlib import Path

from espresso_ext.data.audio import Audio
from espresso_ext.runtime.files import Fingerprint, digest
from espresso_ext.runtime.shell_words import files_named_in


def audio_files(audio: Iterable[Audio]) -> list[Path]:
    """The files that hold the utterances, and those that their commands name."""
    by_source = {each.source: each for each in audio}.values()
    return [
        file for each in by_source for file in (files_named_in(each.source) if each.is_command else [each.locate()[0]])
    ]


def audio_id(audio: Iterable[Audio]) -> str:
    """A fingerprint of the utterances. It leaves out the files' folders, and so survives a move."""
    audio = list(audio)
    return Fingerprint(digest(list(map(_identity, audio))), recordings=audio_files(audio))


def _identity(audio: Audio) -> list[object]:
    name = audio.source if audio.is_command else audio.source.rpartition("/")[2]
    identity: list[object] = [audio.utterance, name, audio.start, audio.end]
    if not audio.is_command:
        status = audio.locate()[0].stat()
        identity += [status.st_size, status.st_mtime_ns]
    return identity if audio.channel is None else [*identity, audio.channel]
