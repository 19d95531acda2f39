"""The rule against leaks for audio: train has none of dev's or test's, and dev has none of test's."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.held_out.copies import Spoken, find_copies, utterances_of
from espresso_ext.runtime.errors import EspressoError, some

_PRECEDENCE = ("test", "dev", "train")
"""Audio that is in several sets stays in the first of them."""


def keep_apart(data: DataDir, sets: Mapping[str, list[str]]) -> tuple[dict[str, list[str]], dict[str, dict[str, str]]]:
    """The sets of a split without their copies of held-out audio, and for each set why those were left out."""
    if len(sets) == 1:
        return dict(sets), {}
    utterances = utterances_of(data)
    copies = find_copies([[utterances[key] for key in sets[name]] for name in _PRECEDENCE])
    set_of = {key: name for name, keys in sets.items() for key in keys}
    reasons: dict[str, dict[str, str]] = {name: {} for name in sets}
    for copy, original in copies.items():
        reasons[set_of[copy.id]][copy.id] = f"has the audio of {original.id} in {set_of[original.id]}"
    kept = {name: [key for key in keys if key not in reasons[name]] for name, keys in sets.items()}
    for name in sets:
        if not kept[name]:
            raise EspressoError(
                f"every utterance of {data.path}'s {name} set is held out too: "
                f"{some((f'{key} {reason}' for key, reason in sorted(reasons[name].items())), 3)}.",
                "Give each set recordings of its own.",
            )
    return kept, reasons


def held_out_copies(data: DataDir, held_out: Sequence[DataDir]) -> dict[str, str]:
    """The utterances of `data` that have audio of `held_out`, each with a phrase that says whose."""
    return {copy.id: _reason(original) for copy, original in _copies(held_out, [data]).items()}


def refuse_shared_audio(train: Sequence[DataDir], dev: Sequence[DataDir], test: Sequence[DataDir]) -> None:
    if not (copies := _copies(test, dev, train)):
        return
    folder = next(iter(copies)).folder
    found = {copy.id: original for copy, original in copies.items() if copy.folder == folder}
    is_train = folder in {data.path for data in train}
    harm = "a model would be trained on held-out speech" if is_train else "the weights would be tuned on test"
    flags = [word for other in sorted({each.folder for each in found.values()}) for word in ("--held-out", str(other))]
    command = shlex.join(["fix_data_dir.py", *flags, str(folder)])
    remedy = f"Remove them with `{command}`, and run the steps that use {folder} again."
    if any(len(found) == len(data.audio) for data in (*train, *dev) if data.path == folder):
        remedy = "Give each set recordings of its own. split_data_dir.py holds out dev and test."
    examples = some((f"{key} {_reason(original)}" for key, original in sorted(found.items())), 3)
    raise EspressoError(f"{len(found)} utterances of {folder} are held out too, so {harm}: {examples}.", remedy)


def check_sets(folder: Path, eval_sets: Sequence[str]) -> None:
    """Refuse a recipe's data dirs if they share audio. Those that have not been made yet are passed over.

    Every evaluation set whose name does not start with dev counts as a test set.
    """
    made = {name: DataDir(folder / name) for name in ("train", *eval_sets) if (folder / name / "wav.scp").exists()}
    train = [made.pop("train")] if "train" in made else []
    dev = [data for name, data in made.items() if name.startswith("dev")]
    test = [data for data in made.values() if data not in dev]
    refuse_shared_audio(train, dev, test)


def _copies(*sets: Iterable[DataDir]) -> dict[Spoken, Spoken]:
    utterances = [[each for data in part for each in utterances_of(data).values()] for part in sets]
    parts = [part for part in utterances if part]
    return find_copies(parts) if len(parts) > 1 else {}


def _reason(original: Spoken) -> str:
    return f"has the audio of {original.id} in {original.folder}"
