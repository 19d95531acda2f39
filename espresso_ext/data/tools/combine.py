"""Joining data dirs into one."""

from pathlib import Path

from espresso_ext.data.datadir import DataDir, Tables, read_tables, write_tables
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.files import digest
from espresso_ext.runtime.output import Output, Result


def combine_data_dirs(sources: list[DataDir], out_dir: Path) -> Result:
    """Join data dirs. An utterance that several of them have is kept once, if they agree on it."""

    def build(out: Output) -> Result:
        every = [read_tables(data.path) for data in sources]
        for data, tables in zip(sources, every, strict=True):
            data.validate(needs_text=False)
            if "segments" not in tables and any("segments" in each for each in every):
                tables["segments"] = {key: f"{key} 0 {seconds:.6f}" for key, seconds in data.durations().items()}
        shared = [name for name in every[0] if all(name in tables for tables in every)]
        joined: Tables = {name: {} for name in shared}
        for data, tables in zip(sources, every, strict=True):
            for name in shared:
                if clash := [key for key, value in tables[name].items() if joined[name].get(key, value) != value]:
                    raise EspressoError(
                        f"{data.path / name} and an earlier data dir differ on {some(clash)}.",
                        "Give the utterances and recordings of each data dir ids of their own.",
                    )
                joined[name] |= tables[name]
        write_tables(out.work, joined)
        lost = sorted({name for tables in every for name in tables} - set(shared))
        total, given = len(joined.get("segments", joined["wav.scp"])), sum(len(data.audio) for data in sources)
        warnings = [f"left out {some(lost)}, which only some of the data dirs have."] if lost else []
        if given > total:
            warnings.append(f"{given - total} utterances are in more than one data dir, and are kept once.")
        return {"summary": f"{total} utterances from {len(sources)} data dirs", "warnings": warnings}

    validated = [file for data in sources for file in data.files("spk2utt")]
    tables_id = digest([data.tables_id() for data in sources], validated)
    inputs = {"data": tables_id, "audio": digest([data.audio_id() for data in sources])}
    return Output(out_dir, "combine_data_dirs", {}, inputs, editable=True).make(build)
