"""Work on a corpus in parts, each with a file of its own, so that a run which is killed loses only one for each job."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from espresso_ext.runtime.files import read_json
from espresso_ext.runtime.jobs import Jobs
from espresso_ext.runtime.output import Output
from espresso_ext.runtime.sharding import plan_shards

Parts = dict[Path, list[str]]
"""Each part's file, and its utterances."""


def in_parts(
    jobs: Jobs, out: Output, seconds: Mapping[str, float], write: Callable[..., None], *arguments: object
) -> dict[str, Any]:
    """Each utterance's result. A job calls `write(*arguments, parts)`, which puts a JSON object into each file."""
    parts = {out.work / f".part.{number}.json": shard for number, shard in enumerate(plan_shards(seconds))}
    missing = [(file, shard) for file, shard in parts.items() if not file.exists()]
    calls = [(*arguments, dict(missing[job :: jobs.nj])) for job in range(min(jobs.nj, len(missing)))]
    jobs.call(out, write, calls, lambda: sum(map(Path.exists, parts)) / len(parts))
    return {key: result for file in parts for key, result in read_json(file).items()}
