"""Whether the speakers of dev and test are new to a model, as far as the data dirs tell."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from espresso_ext.data.datadir import DataDir, unperturbed
from espresso_ext.runtime.errors import some


class Voices(NamedTuple):
    """The speakers of some utterances."""

    names: dict[str, str]
    """Each name as it is written, by its `person`."""
    are_known: bool
    """False if any speaker is missing, or is only named after an utterance or a recording."""


def person(speaker: str) -> str:
    """A speaker's name without its case, its punctuation, or the prefix of a speed-perturbed copy."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", unperturbed(speaker)).casefold()).strip("_")


def voices_of(data: DataDir, utterances: Collection[str] | None = None) -> Voices:
    speakers, names, are_known = data.speakers_if_any(), dict[str, str](), True
    for key in data.audio if utterances is None else utterances:
        if key not in speakers or _is_placeholder(speakers[key], key, data):
            are_known = False
        else:
            names.setdefault(person(speakers[key]), unperturbed(speakers[key]))
    return Voices(names, are_known)


def speaker_note(train: Voices, held_out: Mapping[str, Voices]) -> str | None:
    """A sentence for the table of results, unless the held-out speakers are known to be new."""
    shared = {name: voices.names.keys() & train.names.keys() for name, voices in held_out.items()}
    if sets := [name for name in shared if shared[name]]:
        names = sorted({train.names[each] for name in sets for each in shared[name]})
        return (
            f"Speakers are shared between train and {' and '.join(sets)} ({some(names, 3)}): new voices may do worse."
        )
    if sets := [name for name, voices in held_out.items() if not (voices.are_known and train.are_known)]:
        return (
            f"Speakers may be shared between train and {' and '.join(sets)}, since the data does not say who speaks: "
            "new voices may do worse."
        )
    return None


def _is_placeholder(speaker: str, utterance: str, data: DataDir) -> bool:
    """Whether it is the utterance's id, the recording's name, or that name with a role, as in `story_A`."""
    name = person(speaker)
    if speaker == utterance or name in ("unknown", "n_a", "none"):
        return True
    recordings = {person(data.recording_of[utterance]), person(Path(data.audio[utterance].source).stem)}
    return any(name == each or name.startswith(f"{each}_") for each in recordings)
