"""Naming the files that we write for Praat, ELAN and subtitle players."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from espresso_ext.data.audio import Audio
from espresso_ext.data.ids import free_file_name
from espresso_ext.importing.folder import plain_name
from espresso_ext.runtime.files import is_unprintable


def annotation_stems(recordings: Mapping[str, Audio]) -> dict[str, str]:
    """For each recording's id, a file name without its suffix. No two differ only in letter case.

    It is that of the audio file, by which players and our importer pair the two. The id is used instead where
    recordings share that name, where it is hidden or unprintable, and where the audio comes from a command.
    """
    own = {key: Path(audio.source).stem for key, audio in recordings.items() if not audio.is_command}
    uses = Counter(plain_name(Path(stem)) for stem in own.values())
    stems = {
        key: stem
        for key, stem in own.items()
        if uses[plain_name(Path(stem))] == 1 and not stem.startswith(".") and not is_unprintable(stem)
    }
    taken = {plain_name(Path(stem)) for stem in stems.values()}
    return stems | {key: free_file_name(key, taken) for key in recordings if key not in stems}
