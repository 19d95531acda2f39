"""Utterance ids that Kaldi can take, made from any names."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from espresso_ext.runtime.files import is_unprintable


def safe_ids(names: Iterable[str]) -> list[str]:
    """Unique ids. Spaces, slashes and unprintable characters become `_`, and a repeat gets `-2`, `-3` and so on."""
    plain = [re.sub(r"[\s/]", "_", unicodedata.normalize("NFC", name)) for name in names]
    plain = ["".join("_" if is_unprintable(letter) else letter for letter in name) or "_" for name in plain]
    taken, seen, ids = set(plain), Counter[str](), []
    for name in plain:
        seen[name] += 1
        while seen[name] > 1 and f"{name}-{seen[name]}" in taken:
            seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
        taken.add(ids[-1])
    return ids


def file_ids(files: list[Path]) -> list[str]:
    """The files' stems or, if any two share one, their paths below the folder that holds them all."""
    if len({file.stem for file in files}) == len(files):
        return safe_ids(file.stem for file in files)
    root = os.path.commonpath([file.absolute().parent for file in files])
    return safe_ids("-".join(file.absolute().relative_to(root).with_suffix("").parts) for file in files)


def free_file_name(key: str, taken: set[str]) -> str:
    """A file name for an id, which differs by more than letter case from those in `taken`, and is added to them."""
    [name] = safe_ids([key.lstrip(".")])
    numbered = (f"{name}-{number}" if number > 1 else name for number in count(1))
    name = next(each for each in numbered if each.lower() not in taken)
    taken.add(name.lower())
    return name
