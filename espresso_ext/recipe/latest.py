"""The links in exp/latest, which give short and constant names to the results of the last run."""

import os

from filelock import FileLock

from espresso_ext.recipe.folders import Experiment
from espresso_ext.runtime.errors import warn


def link_latest(experiment: Experiment) -> None:
    """Link the folders that the run has reached, and remove the links of another run.

    A run that has reached none of them leaves the links as they are.
    """
    made_by_stage = {
        "quantizer": (4, experiment.quant),
        "tokens": (5, experiment.tokens),
        "model": (6, experiment.model),
        "graph": (6, experiment.graph),
        "score": (8, experiment.scores),
        "recognizer": (8, experiment.recognizer),
    }
    last_stage, latest = experiment.options.stop_stage, experiment.exp / "latest"
    reached = {
        name: folder for name, (stage, folder) in made_by_stage.items() if stage <= last_stage and folder.is_dir()
    }
    if not reached:
        return
    if latest.is_symlink() or latest.is_file():
        warn(f"{latest} is not a folder, so it gets no links to this run's results. Move it away.")
        return
    latest.mkdir(exist_ok=True)
    with FileLock(latest / ".lock"):  # The runs of a sweep end at the same time.
        for name in made_by_stage:
            link = latest / name
            if link.is_symlink():
                link.unlink()
            if link.exists():
                warn(f"{link} is not a link, so it is kept, and is not this run's. Move it away.")
            elif name in reached:
                link.symlink_to(os.path.relpath(reached[name].resolve(), latest.resolve()))
