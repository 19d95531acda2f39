"""What a run checks before it starts: that it builds on nothing stale, and that no option has been forgotten."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from espresso_ext.recipe.folders import Experiment
from espresso_ext.recipe.last_run import KALDI_STAGES, announce_option_changes, as_flags, remember_options
from espresso_ext.recipe.options import OptionError
from espresso_ext.runtime.errors import EspressoError, some, warn

__all__ = [
    "KALDI_STAGES",
    "announce_option_changes",
    "check_earlier_stages",
    "check_folder_names",
    "check_late_options",
]


def check_folder_names(experiment: Experiment) -> None:
    """Refuse a path in which a later step would misread something."""
    reserved = ["{set}", "{layer}", "\n"] + [":", "|"] * experiment.options.runs(*KALDI_STAGES)
    for text in reserved:
        if text in str(path := experiment.model.absolute()):
            raise OptionError(f"the steps cannot work in {path}, which holds {text!r}. Give another --work-dir.")


def check_earlier_stages(experiment: Experiment) -> None:
    """Refuse to start from --stage if an earlier stage had other options, or read a file that has changed since."""
    from espresso_ext.runtime.provenance import changed_inputs
    from espresso_ext.runtime.records import find_record

    options, unchecked = experiment.options, []
    remember_options(options)
    _check_other_options(experiment)
    _check_language(experiment)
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
        from espresso_ext.encoders.checkpoints.hub import fetch_files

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


def _check_other_options(experiment: Experiment) -> None:
    """Refuse to start after a stage that has run only with other options, and so has written to other folders."""
    for stage, folder, others, names in _needed_folders(experiment):
        if stage < experiment.options.stage and not folder.exists() and (made := sorted(others)):
            found = some(map(_described, made), 3)
            raise EspressoError(
                f"{folder} is missing: stage {stage} has run with other options, and made {found}.",
                f"Give {names} as in that run. To run stage {stage} with the present options, give --stage {stage}.",
            )


def _needed_folders(each: Experiment) -> Iterator[tuple[int, Path, Iterable[Path], str]]:
    """The folders that the run builds on, each with its stage, those that other options give, and those options."""
    options, frames, has_tokens = each.options, each.feats.parent, not each.choice.is_continuous
    trains, decodes, scores = (each.has_text and options.runs(stage) for stage in (6, 7, 8))
    dumps_its_own = trains and each.cuts and not has_tokens
    if (has_tokens and options.runs(4, 5)) or ((trains or decodes or scores) and not dumps_its_own):
        yield 3, frames, each.exp.glob("*/feats"), "--encoder, --layer and --precision"
    if has_tokens and options.runs(5):
        yield 4, each.quant, frames.glob("*/quantizer"), "--quantizer and its sizes"
    if has_tokens and (trains or (decodes and not each.is_student)):
        yield 5, each.tokens, frames.glob("*/tokens"), "--quantizer, its sizes and --duration-penalty"
    if trains or decodes:
        yield 2, each.gmm, each.exp.glob("gmm*"), "--lexicon and the GMM's sizes"
    if decodes:
        stage, folder = (6, each.chain) if each.needs_numerators else (2, each.gmm)
        yield stage, each.graph, folder.glob("**/graph"), "--lm, --lm-text and --mix"
    if decodes or scores:
        models = (file.parent for file in frames.glob("*/*/final.pt"))
        yield 6, each.model, models, "--quantizer, --am, --criterion, --xent, --seed and --am-options"
    if scores:
        yield 7, each.lattices, each.model.glob("**/decode"), "--beam, --rescore-lm and the LM's options"


def _described(folder: Path) -> str:
    """A folder's path and, if it holds features, the options that give them."""
    from espresso_ext.runtime.files import read_json
    from espresso_ext.runtime.records import find_record

    for file in sorted(folder.glob("train*/store.json")):  # The other sets record the precision that `auto` chose.
        if (record := find_record(file.parent)).get("step") == "dump_features":
            values = {"encoder": read_json(file)["source"]["spec"]["encoder"]}
            values |= {name: str(value) for name, value in record["settings"].items() if name in ("layer", "precision")}
            return f"{folder} ({as_flags(values)})"
    return str(folder)


def _check_language(experiment: Experiment) -> None:
    """Refuse a --language that comes too late to shape the LM. It is in no folder's name."""
    from espresso_ext.runtime.records import find_record

    options, settings = experiment.options, find_record(experiment.lm_dict).get("settings", {})
    is_late = options.is_given("language") and options.stage > 2 and options.runs(*KALDI_STAGES)
    if is_late and "language" in settings and (settings["language"] or "") != options.language:
        raise EspressoError(
            f"{experiment.lm_dict} was made with another --language, which only stage 2 can change.",
            "Give --stage 2, or drop --language. Steps that the change does not affect are skipped.",
        )
