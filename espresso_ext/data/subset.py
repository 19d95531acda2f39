"""A part of a data dir, for the steps that need only so many hours."""

import random
from itertools import accumulate
from pathlib import Path

from espresso_ext.data.datadir import DataDir, speaker_table
from espresso_ext.data.tables import read_table, write_table
from espresso_ext.output import Output, Result


def subset_data_dir(data: DataDir, hours: float, shortest: bool, seed: int, out_dir: Path) -> Result:
    """Random utterances or the shortest, up to `hours`, and at least one."""

    def build(out: Output) -> Result:
        seconds = data.durations()
        order = (
            sorted(seconds, key=seconds.__getitem__)
            if shortest
            else random.Random(seed).sample(list(seconds), len(seconds))
        )
        totals = accumulate(seconds[key] for key in order)
        kept = {key for key, total in zip(order, totals, strict=True) if total <= 3600 * hours} or {order[0]}
        keys = dict.fromkeys(("segments", "text", "utt2spk"), kept) | {"wav.scp": {data.recording_of[k] for k in kept}}
        for name, wanted in keys.items():
            if (data.path / name).exists():
                table = read_table(data.path / name, "key [value...]")
                table = {key: value for key, value in table.items() if key in wanted}
                write_table(out.work / name, table)
                if name == "utt2spk":
                    write_table(out.work / "spk2utt", speaker_table(table))
        return {"summary": f"{len(kept)} of {len(seconds)} utterances, {sum(map(seconds.get, kept)) / 3600:.2f} hours"}  # type: ignore[arg-type]

    settings = {"hours": hours, "shortest": shortest, "seed": seed}
    return Output(out_dir, "subset_data_dir", settings, {"data": data.id()}).make(build)
