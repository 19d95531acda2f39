"""The rows of a WebDataset tar, and of a shard of lhotse's Shar."""

import json
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from espresso_ext.data.audio import HeldFile
from espresso_ext.importing.cells import Cells, Stored
from espresso_ext.importing.entries import AUDIO_NAME
from espresso_ext.importing.rows import json_rows
from espresso_ext.importing.shards.finding import audio_file, damaged
from espresso_ext.importing.toolkits import cut_entries
from espresso_ext.runtime.errors import EspressoError

_HIDDEN = re.compile(r"(^|/)(\.[^./]|__\w+__(/|$)|__MACOSX/)")
_TEXT_NAME = re.compile(r"(?i)\.(txt|text|lab|cls|json)$")


def webdataset_rows(shard: Path, audio_column: str | None) -> Iterator[Cells | str]:
    """Each sample's cells, or its problem. A sample's files may lie anywhere in the tar."""
    with _open_tar(shard) as (members, read):
        files, groups = dict[str, tarfile.TarInfo](), defaultdict(list)
        for member in members:
            name = member.name.removeprefix("./")
            if "." in Path(name).name and not _HIDDEN.search(name):
                if files.setdefault(name, member) is not member:
                    raise EspressoError(f"{shard}: {name} is there twice.", "Keep one.")
                groups[re.sub(r"\.[^/]*$", "", name)].append(name)
        keys = {name: own for key, names in groups.items() for name, own in _keys(key, names, audio_column).items()}
        samples = defaultdict(list)
        for name in sorted(files, key=lambda name: bool(_TEXT_NAME.search(name))):  # In the order of the audio.
            samples[keys[name]].append(name)
        for key, names in samples.items():
            yield _sample(key, names, lambda name: read(files[name]), audio_column)


def _keys(key: str, names: list[str], audio_column: str | None) -> dict[str, str]:
    """The sample of each of the files that have the same `key` before their first dot.

    In WebDataset, a.left.wav and a.right.wav are two columns of the sample that has a.txt. But take.2.wav and
    take.2.txt are a sample of their own.
    """
    stems = {name.rpartition(".")[0] for name in names if AUDIO_NAME.search(name)}
    own = {name: name.rpartition(".")[0] for name in names}
    for name, stem in own.items():  # The longest start of its name that names some audio, if any does.
        own[name] = max(stems.intersection(accumulate(stem.split("."), "{}.{}".format)), key=len, default=stem)
    described = {own[name] for name in names if not AUDIO_NAME.search(name)}
    is_dotted = not described or (described & (stems - {key}) and key not in described - stems)
    return own if is_dotted and f"{key}.{audio_column}" not in names else dict.fromkeys(names, key)


def _sample(key: str, names: list[str], read: Callable[[str], bytes], audio_column: str | None) -> Cells | str:
    """A column is a file's suffix, or a field of the sample's JSON file."""
    cells: Cells = {}
    for name in names:
        suffix = name[len(key) + 1 :].lower()
        try:
            content = read(name)
            if AUDIO_NAME.search(name) or suffix in ("audio", audio_column):
                cells[suffix] = Stored(HeldFile(content), name)
            elif suffix.endswith("json"):
                cells = fields | cells if isinstance(fields := json.loads(content), dict) else cells
            elif _TEXT_NAME.search(name):  # speaker.txt is the column `speaker`, but wav.txt is the text.
                column = suffix.rpartition(".")[0]
                is_text = suffix == "lab" or AUDIO_NAME.search(f".{column}")
                cells["txt" if is_text else column or suffix] = content.decode("utf-8-sig")
            elif b"\0" not in content:
                with suppress(UnicodeDecodeError):
                    cells[suffix] = content.decode("utf-8-sig")
        except (ValueError, KeyError) as error:  # A link to a file outside the tar gives a KeyError.
            return f"{name} cannot be read ({error})"
    return {"key": key} | cells


def shar_rows(shard: Path) -> Iterator[Cells | str]:
    """A row for each supervision. Its columns are its own fields, and its and the cut's custom ones."""
    cuts = [cut for _, cut in json_rows(shard) if isinstance(cut, dict)]
    with _open_tar(audio_file(shard)) as (members, read):
        recordings = members[::2]  # Each is followed by its manifest.
        if [str(cut.get("id")) for cut in cuts] != [each.name.rpartition(".")[0] for each in recordings]:
            raise damaged(shard, f"its cuts are not those of {audio_file(shard)}")
        for cut, member in zip(cuts, recordings, strict=True):
            file = HeldFile(read(member))
            for entry, said in cut_entries("", cut, None):
                if audio := entry.audio:
                    name = cut["id"] if len(cut.get("supervisions") or ()) > 1 else entry.recording
                    stored = Stored(file, member.name, span=(audio.start, audio.end, audio.channel), recording=name)
                    yield _labels(cut, said) | {"id": audio.utterance, "recording": stored}
                else:
                    yield str(entry.problem)


def _labels(cut: Cells, said: Cells) -> Cells:
    """The fields that are not times, and do not describe an array or a recording that lies in another file."""
    fields = (cut.get("custom") or {}) | (said.get("custom") or {}) | said
    return {
        name: value
        for name, value in fields.items()
        if name not in ("start", "duration", "custom")
        and not (isinstance(value, dict) and value.keys() & {"array", "storage_type", "sources"})
    }


@contextmanager
def _open_tar(file: Path) -> Iterator[tuple[list[tarfile.TarInfo], Callable[[tarfile.TarInfo], bytes]]]:
    """A tar's files, and a function that reads one. The tar is first checked to its end."""

    def read(member: tarfile.TarInfo) -> bytes:
        if member in texts:
            return texts[member]
        return content.read() if (content := tar.extractfile(member)) else b""

    texts: dict[tarfile.TarInfo, bytes] = {}  # Going back for them would decompress the tar again from its start.
    try:
        tar: Any
        with tarfile.open(file) as tar:
            texts |= {member: read(member) for member in tar if member.isfile() and _TEXT_NAME.search(member.name)}
            rest = tar.fileobj.read(1 << 20)
            if not rest or any(rest):  # tarfile takes a missing or damaged header for the end.
                raise damaged(file, f"expected a file or the end at byte {tar.offset}")
            yield [member for member in tar if not member.isdir()], read
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise damaged(file, error) from None
