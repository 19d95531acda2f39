"""What a run checks before it starts: that it builds on nothing stale, and that no option has been forgotten."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from espresso_ext.recipe.defaults import GMM_OPTIONS
from espresso_ext.recipe.folders import Experiment
from espresso_ext.recipe.last_run import KALDI_STAGES, as_flags
from espresso_ext.recipe.options import NO_LM, OptionError, RecipeOptions
from espresso_ext.runtime.errors import EspressoError, some
from espresso_ext.runtime.values import flag


def check_own_variables(planned: Iterable[str], variables: Mapping[str, str]) -> None:
    """Refuse a variable of the recipe that `plan` would overwrite. It may fill in an option."""
    own = [name for name in planned if name in variables and name not in os.environ]
    if clashes := [name for name in own if not hasattr(RecipeOptions, name)]:
        raise EspressoError(
            f"the recipe sets {some(clashes)}, which `plan` would overwrite.",
            "Give your variable another name. To replace the planned value, set it after the line with `plan`.",
        )


def check_objective(experiment: Experiment, variables: Mapping[str, str]) -> None:
    """Refuse the options that are only for CTC, or only for a hybrid model."""
    options = experiment.options
    if options.lm == NO_LM and not experiment.is_ctc:
        raise OptionError("a hybrid model knows only the words of its LM, so --lm none needs --criterion ctc.")
    if not experiment.is_ctc:
        return
    if "eval_sets" not in variables:  # Copies of the recipes from before CTC lack this option too.
        raise OptionError("this recipe's stage 2 makes no graph for CTC. Run `espresso-ext new` again.")
    if unused := [flag(name) for name in GMM_OPTIONS if name in options.changed]:
        raise OptionError(f"CTC has no lexicon and no GMM. Drop {some(unused)}, or give another --criterion.")


def check_folder_names(experiment: Experiment) -> None:
    """Refuse a path in which a later step would misread something."""
    reserved = ["{set}", "{layer}", "\n"]
    if experiment.options.runs(*KALDI_STAGES):
        reserved += [":", "|"]
    for text in reserved:
        if text in str(path := experiment.model.absolute()):
            raise OptionError(f"the steps cannot work in {path}, which holds {text!r}. Give another --work-dir.")


def check_earlier_stages(experiment: Experiment) -> None:
    """Refuse to start from --stage if an earlier stage had other options, or read a file that has changed since."""
    from espresso_ext.runtime.provenance import changed_inputs, steps_behind

    options, seen = experiment.options, set()
    _check_other_options(experiment)
    _check_held_out(experiment)
    own = {Path(os.path.abspath(folder)) for folder in (experiment.data, experiment.exp)}  # noqa: PTH100 (keeps links)
    for stage, results in _stage_results(experiment).items():
        is_passed_over = stage < options.stage or (stage == 1 and not options.corpus_dir)  # Nothing is imported then.
        if not is_passed_over or stage > options.stop_stage or (stage == 2 and options.stop_stage < 6):
            continue
        for folder in steps_behind(results):
            if folder not in seen and own.intersection(folder.parents) and (changed := changed_inputs(folder)):
                raise EspressoError(
                    f"{folder} is out of date: {some(map(str, changed), 3)} changed after stage {stage} had run.",
                    f"Run stage {stage} again: give --stage {stage}{', and any --corpus-dir' if stage == 1 else ''}. "
                    "Steps that the change does not affect are skipped.",
                )
            seen.add(folder)


def check_late_options(experiment: Experiment) -> None:
    """Refuse a mistyped --rescore-lm or option of scoring before the training, and not in the stages after it."""
    options = experiment.options
    if not experiment.has_text or options.stage > 7:
        return
    if options.runs(7) and options.rescore_lm and not Path(options.rescore_lm).exists():
        from espresso_ext.encoders.checkpoints.hub import fetch_files

        fetch_files(options.rescore_lm, ["config.json"], "Give --rescore-lm a causal LM in transformers' format.")
    if options.rules or options.equivalents:
        from espresso_ext.scoring.rules import RULES, Rules

        if options.rules and options.rules not in RULES:
            raise OptionError(f"--rules takes {' or '.join(RULES)}, not {options.rules!r}.")
        Rules(equivalents=Path(options.equivalents) if options.equivalents else None)
    if options.runs(8) and options.group_by:
        from espresso_ext.data.datadir import DataDir
        from espresso_ext.scoring.groups import Grouping

        Grouping.open(options.group_by, {name: DataDir(experiment.data / name) for name in ("dev", "test")})


def check_eval_sets(experiment: Experiment) -> None:
    """Refuse a further test set that is missing, and sets that share audio."""
    from espresso_ext.data.held_out.recordings import check_sets

    for folder in (experiment.data / name for name in experiment.eval_sets[2:]):
        if not (folder / "wav.scp").exists():
            raise EspressoError(f"--eval-sets: {folder} is not a data dir.", "Make it with utils/import_data.py.")
    check_sets(experiment.data, experiment.eval_sets)


def _stage_results(each: Experiment) -> dict[int, list[Path]]:
    """What each stage leaves for the later ones. Their records lead to the stage's other steps."""
    sets = [each.train_set, *each.eval_sets]
    of_gmm = [*(each.gmm / "ali" / name for name in sets), each.baseline / "graph", each.baseline / "score"]
    return {
        1: [each.data / name for name in ("train", *sets)],
        2: [each.graph] if each.is_ctc else of_gmm,
        3: [each.feats / name for name in each.feature_sets],
        4: [] if each.options.init else [each.quant],
        5: [each.tokens / name for name in sets],
        6: [each.graph, each.model, *(each.inputs / name for name in sets)],
        7: [each.lattices / name for name in each.eval_sets],
    }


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
        yield 3, frames, each.exp.glob("*/feats"), "--encoder, --layer, --precision and --adapt-layers"
    if has_tokens and options.runs(5) and not options.init:
        yield 4, each.quant, frames.glob("*/quantizer"), "--quantizer and its sizes"
    if has_tokens and (trains or (decodes and not each.is_student)):
        yield 5, each.tokens, frames.glob("*/tokens"), "--quantizer, its sizes and --duration-penalty"
    of_stage_2 = [*each.exp.glob("gmm*"), *each.exp.glob("ctc/**/graph")]
    if (trains or decodes) and not each.is_ctc:
        yield 2, each.gmm, of_stage_2, "--criterion, --lexicon and the GMM's sizes"
    if decodes and each.is_ctc:
        yield 2, each.graph, of_stage_2, "--criterion, --lm, --lm-text and --mix"
    elif decodes:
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


def _check_held_out(experiment: Experiment) -> None:
    """Refuse a further test set that comes too late to be held out from the LM."""
    from espresso_ext.runtime.provenance import InputFiles

    options = experiment.options
    if options.stage > 2 and options.runs(7, 8) and experiment.eval_sets[2:] and experiment.lm_dict.exists():
        known = {Path(file).parent.name for file in InputFiles.recorded(experiment.lm_dict).files}
        if new := [name for name in experiment.eval_sets[2:] if name not in known]:
            raise EspressoError(
                f"stage 2 has not held {some(new)} out from the LM in {experiment.lm_dict}.",
                "Give --stage 2 with these --eval-sets. Steps that the change does not affect are skipped.",
            )
