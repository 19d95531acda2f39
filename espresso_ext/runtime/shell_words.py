"""Finding the files that a shell command reads, without running it."""

import os
import re
from pathlib import Path

_WORD = re.compile(r"""(>*)\s*((?:'[^']*'|"[^"]*"|\\.|[^\s|&;<>()'"])+)""")
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"([^"]*)\"""")


def files_named_in(command: str) -> list[Path]:
    """The existing files among the command's words, also as in `if=FILE` and `FILE:123`, but not those after `>`."""
    words = [_QUOTED.sub(r"\1\2\3", word) for redirection, word in _WORD.findall(command) if not redirection]
    parts = dict.fromkeys(part for word in words for part in (word, *re.split("[=:]", word)))
    names = (os.path.expandvars(os.path.expanduser(part)) for part in parts)  # noqa: PTH111
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113 (Path's raises for a long name)
