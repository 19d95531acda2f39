"""What a run checks before it starts: that it builds on nothing stale, and that no option has been forgotten."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from espresso_ext.recipe.folders import Experiment
from espresso_ext.recipe.options import OptionError, RecipeOptions, flag
from espresso_ext.runtime.errors import EspressoError, some, warn

KALDI_STAGES = (2, 6, 7, 8)
_VERSION = 1
_STAGES_SHAPED_BY: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("skip_bad", "no_text", "speaker_pattern", "tier", "align_with", "import_options"), (1,)),
    "corpus_dir": (1,),
    **dict.fromkeys(("lexicon", "guess_pronunciations", "lm", "lm_text", "mix"), KALDI_STAGES),
    "normalize": (1, 2),
}


def check_folder_names(experiment: Experiment) -> None:
    """Refuse a path in which a later step would misread something."""
    reserved = ["{set}", "{layer}", "\n"] + [":", "|"] * experiment.options.runs(*KALDI_STAGES)
    for text in reserved:
        if text in str(path := experiment.model.absolute()):
            raise OptionError(f"the steps cannot work in {path}, which holds {text!r}. Give another --work-dir.")


def check_earlier_stages(experiment: Experiment) -> None:
    """Refuse to start from --stage if a file has changed since a step of an earlier stage read it."""
    from espresso_ext.runtime.provenance import changed_inputs
    from espresso_ext.runtime.records import find_record

    options, unchecked = experiment.options, []
    for stage, folder in _step_folders(experiment):
        is_passed_over = stage < options.stage or (stage == 1 and not options.corpus_dir)  # Nothing is imported then.
        if not is_passed_over or stage > options.stop_stage or (stage == 2 and options.stop_stage < 6):
            continue
        if (record := find_record(folder)) and "read" not in record and stage < options.stage:
            unchecked.append(stage)
        if changed := changed_inputs(folder):
            raise EspressoError(
                f"{folder} is out of date: {some(map(str, changed), 3)} changed after stage {stage} had run.",
                f"Run stage {stage} again: give --stage {stage}{', and any --corpus-dir' * (stage == 1)}. "
                "Steps that the change does not affect are skipped.",
            )
    if unchecked:
        warn(
            f"an earlier release ran stage {unchecked[0]}, and kept no list of its inputs, so a change is not seen.\n"
            f"Run once with --stage {unchecked[0]} to record them. Steps that are up to date are not redone."
        )


def check_late_options(experiment: Experiment) -> None:
    """Refuse a mistyped --rescore-lm or --group-by before the training, and not in the stages after it."""
    options = experiment.options
    if not experiment.has_text or options.stage > 7:
        return
    if options.runs(7) and options.rescore_lm and not Path(options.rescore_lm).exists():
        from espresso_ext.encoders.hub import fetch_files

        fetch_files(options.rescore_lm, ["config.json"], "Give --rescore-lm a causal LM in transformers' format.")
    if options.runs(8) and options.group_by:
        from espresso_ext.data.datadir import DataDir
        from espresso_ext.scoring.groups import Grouping

        Grouping.open(options.group_by, {name: DataDir(experiment.data / name) for name in ("dev", "test")})


def _step_folders(experiment: Experiment) -> Iterator[tuple[int, Path]]:
    """The folders that the experiment's steps write, with their stages, from the first stage up."""
    each, sets = experiment, ["train", experiment.train_set, *experiment.eval_sets]
    gmm_sets = [*sets, "train_short", "train_gmm"]
    stages = {
        1: [each.data / name for name in (*["segmented"] * bool(each.options.align_with), "all", *sets)],
        2: [
            *(each.dict, each.lm_dict, each.trained_lm, each.lang, each.lm_lang, each.gmm / "mono", each.gmm / "tri"),
            *(folder / name for folder in (each.data, each.gmm / "mfcc", each.gmm / "ali") for name in gmm_sets),
            *(each.baseline / name for name in ("graph", "decode/dev", "decode/test", "score")),
        ],
        3: [each.data / each.quantizer_set, *(each.feats / name for name in each.feature_sets)],
        4: [each.quant],
        5: [each.tokens / name for name in sets[1:]],
        6: [each.graph, each.targets / each.train_set, each.targets / "dev", each.model]
        + [each.chain / "tree"] * each.needs_numerators
        + [each.fbank / name for name in sets[1:] if each.is_student],
        7: [folder / name for folder in (each.decoded, each.lattices) for name in each.eval_sets],
    }
    seen = set()
    for stage, folders in stages.items():
        for folder in folders:
            is_unused = not each.sizes.tri_hours and folder.name in ("train_short", "train_gmm")
            if folder not in seen and not is_unused:
                seen.add(folder)
                yield stage, folder


def announce_option_changes(options: RecipeOptions) -> None:
    """Warn of an option that shaped the data and is now missing, and of one that comes too late to shape it."""
    from espresso_ext.runtime.files import check_version, read_json, write_json

    file, before = options.work_dir / "data/options.json", {}
    if file.exists():
        check_version(file, stored := read_json(file), _VERSION)
        before = stored["options"]
    imports = bool(options.corpus_dir) and options.runs(1)
    at_work = {
        name
        for name, stages in _STAGES_SHAPED_BY.items()
        if (imports and 1 in stages) or options.runs(*(stage for stage in stages if stage != 1))
    }
    now = {name: value for name, value in before.items() if name not in at_work}
    given = {name: value for name, value in options.given if name in _STAGES_SHAPED_BY}
    if options.corpus_dir:
        given["corpus_dir"] = str(Path(options.corpus_dir).resolve())
    now |= {name: value for name, value in given.items() if name in at_work}
    late = [flag(name) for name, value in given.items() if 1 in _STAGES_SHAPED_BY[name] and before.get(name) != value]
    if late and "corpus_dir" in before and not imports:
        warn(
            f"the data dirs stay as they were made from {before['corpus_dir']}, in spite of {', '.join(late)}.\n"
            "To make them again, run from --stage 1 with --corpus-dir."
        )
    if dropped := [f"{flag(name)} {shlex.quote(value)}" for name, value in before.items() if name not in now]:
        warn(
            f"the last run in {options.work_dir} had {', '.join(dropped)}, and this run goes without.\n"
            "Give it again, or set it at the top of run.sh to keep it."
        )
    if now != before:
        write_json(file, {"version": _VERSION, "options": now})
