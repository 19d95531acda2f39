"""Corpora that lhotse's own recipes download and prepare."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

from espresso_ext.data.datadir import Utterance
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.output import Output, Result


@contextmanager
def lhotse_at_work(
    subject: object, remedy: str = "Check that the corpus is whole, and as it was published."
) -> Iterator[None]:
    """Turn any error of a lhotse recipe into our own, with this subject and remedy."""
    try:
        yield
    except EspressoError:
        raise
    except Exception as error:  # The recipes' errors have no common base class.
        cause = " ".join(str(error).split())[:300]
        raise EspressoError(f"{subject}: {cause} ({type(error).__name__}).", remedy) from None


def make_manifests(
    corpus: Path, parts: list[str], files: list[Path], prepare: Callable[[Path], Result], out_dir: Path
) -> Result:
    """Have `prepare` write lhotse's manifests into a folder. It runs again when any of the corpus's `files` changes."""

    def build(out: Output) -> Result:
        fresh = out.work / ".manifests"  # lhotse would take a half-written manifest for a finished one.
        shutil.rmtree(fresh, ignore_errors=True)
        out.log.mkdir(exist_ok=True)
        with lhotse_at_work(corpus), (out.log / "lhotse.log").open("w") as log, redirect_stderr(log):
            result = prepare(fresh)
        for file in fresh.iterdir():
            file.replace(out.work / file.name)
        return {"summary": f"lhotse's manifests of {', '.join(parts)}"} | result

    statuses = [(os.fspath(file.absolute()), file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files)]
    return Output(out_dir, "make_manifests", {"parts": parts}, {"corpus": digest(statuses)}).make(build)


def read_part(folder: Path, corpus: str, part: str) -> Iterator[Utterance]:
    """The part's supervisions as utterances, with their text unchanged. One with an id of its own is a segment."""
    from lhotse import load_manifest_lazy

    recordings, supervisions = (
        load_manifest_lazy(folder / f"{corpus}_{kind}_{part}.jsonl.gz") or () for kind in ("recordings", "supervisions")
    )
    files = {each.id: Path(each.sources[0].source) for each in recordings}
    for each in supervisions:
        segment = None if each.id == each.recording_id else (each.recording_id, each.start, each.end)
        yield Utterance(each.id, each.speaker, files[each.recording_id], each.text.split(), segment)
