"""The variables that `plan` sets in a run.sh."""

import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from espresso_ext.recipe.choices import CONTINUOUS, TokenChoice
from espresso_ext.recipe.folders import Experiment, untranscribed_dir
from espresso_ext.recipe.last_run import KALDI_STAGES
from espresso_ext.recipe.options import RecipeOptions
from espresso_ext.recipe.pipelines import triphone_set
from espresso_ext.recipe.training import adaptation_flags, training_flags
from espresso_ext.runtime.home import ROOT
from espresso_ext.runtime.values import flag

Variables = dict[str, Any]

_FOLDERS = [
    *("dict", "lm_dict", "trained_lm", "lang", "lm_lang", "gmm", "baseline", "chain", "targets", "graph", "graph_lm"),
    *("feats", "fbank", "quant", "tokens", "measures", "cuts", "inputs", "train_inputs"),
    *("model", "decoded", "lattices", "scores", "recognizer", "transcripts", "adapted", "frozen", "labelled"),
]
_NOT_OF_THE_RESULT = {
    *("stage", "stop_stage", "nj", "dry_run", "report", "measure_only", "max_bit_rate", "finalists"),
    *("score_gmm", "score_encoder", "group_by"),
}
_OF_THE_CHOICE = {"layer", "quantizer", "num_codebooks", "codebook_size"}


def first_variables(experiment: Experiment) -> Variables:
    """Those that stages 0 and 1 need."""
    options = experiment.options
    importing = ["--normalize", str(options.normalize).lower()]
    with_values = ("language", "speaker_pattern", "tier")
    importing += [f"{flag(name)}={value}" for name in with_values if (value := getattr(options, name))]
    importing += [flag(name) for name in ("skip_bad", "no_text") if getattr(options, name)]
    return {
        "data": experiment.data,
        "nj": options.nj,
        "gpu_cmd": gpu_launcher(options),
        "eval_sets": ",".join(experiment.eval_sets),
        "import_flags": [*importing, *options.import_options],
        "init": options.init,
        "unlabelled": untranscribed_dir(options),
    } | {
        name: value
        for name, value in vars(options).items()
        if isinstance(value, bool) and name not in ("normalize", "defaults_by_language")
    }


def gpu_launcher(options: RecipeOptions) -> str:
    """--cmd on the command line takes the place of both launchers of cmd.sh."""
    keeps_its_own = options.is_given("gpu_cmd") or not options.is_given("cmd")
    return (keeps_its_own and options.gpu_cmd) or options.cmd


def planned_variables(experiment: Experiment, choices: list[TokenChoice]) -> Variables:
    """Those that stages 2 to 8 need."""
    options, choice, sizes = experiment.options, experiment.choice, experiment.sizes
    variables = {name: getattr(experiment, name) for name in _FOLDERS}
    variables |= {name: value for name, value in asdict(sizes).items() if not name.endswith("_size")}
    equivalents = ["--equivalents", options.equivalents] if options.equivalents else []
    on_one_queue = gpu_launcher(options) == options.cmd
    variables |= {
        "sample_rate": options.sample_rate,
        "eval_sets": ",".join(experiment.eval_sets),
        "other_tests": ",".join(experiment.eval_sets[2:]),
        "train_set": experiment.train_set,
        "tree_set": triphone_set(experiment.gmm_set, sizes.tri_hours),
        "gmm_flags": _gmm_flags(experiment),
        "chain_flags": ["--tree-of", options.init] if options.init else [],
        "adapt_flags": adaptation_flags(experiment) if experiment.adapted else [],
        "quantizer_set": experiment.quantizer_set,
        "first_set": experiment.feature_sets[0],
        "other_sets": ",".join(experiment.feature_sets[1:]),
        "token_sets": ",".join(experiment.feature_sets[: 1 if options.measure_only else None]),
        "dtype": experiment.dtype,
        "is_large": experiment.quantizer_set != experiment.train_set,
        "needs_fbank": options.distill or experiment.cuts is not None,
        "needs_numerators": experiment.needs_numerators,
        "is_ctc": experiment.is_ctc,
        "has_text": experiment.has_text,
        "has_tokens": not choice.is_continuous,
        "is_sweep": _is_sweep(options, choices),
        "model_quantizer": None if experiment.is_student or choice.is_continuous else experiment.quant,
        "rescore_lm": options.rescore_lm,
        # Kaldi's search runs on $cmd. Where that is another queue than $gpu_cmd, it may have no GPU.
        "decode_device": options.device if on_one_queue or options.device == "cpu" else "auto",
        "word_flags": _word_flags(experiment) + _held_out(experiment, experiment.eval_sets[2:]),
        "held_out_flags": _held_out(experiment, experiment.eval_sets),
        "dict_flags": _dict_flags(experiment),
        "lm_flags": _lm_flags(options, sizes.min_count),
        "language": options.language,
        "encoder": options.encoder,
        "duration_penalty": options.duration_penalty,
        "layer": None if options.encoder == "fbank" else ",".join(map(str, options.layer)),
        "precision": options.precision,
        "rule_flags": ["--rules", options.rules or "none", *equivalents],
        "quantizer_flags": _quantizer_flags(experiment),
        "measure_flags": _measure_flags(experiment),
        "training_flags": training_flags(experiment),
        "sweep_flags": _sweep_flags(experiment, choices) if _is_sweep(options, choices) else [],
        "gmm_command": _command(
            options, ["--stop-stage", "2", *(["--score-gmm", "true"] if options.score_gmm else [])]
        ),
        "system_command": _command(options, [] if options.init else choice.flags),
    }
    if len(options.layer) > 1:
        variables["feats"] = experiment.frames_folder("{layer}") / "feats"
    return variables | _of_labeller(experiment) | _stages_left_out(experiment)


def _of_labeller(experiment: Experiment) -> Variables:
    """What stage 2 needs to transcribe --untranscribed: the run that trains a recognizer, and that run's folders."""
    if not (labeller := experiment.labeller):
        return dict.fromkeys(("labeller", "labeller_flags", "transcribed_set"))
    changes = {"untranscribed": "", "stage": "2", "stop_stage": "8", "report": "false", "measure_only": "false"}
    if experiment.options.distill:
        changes |= {"distill": "false", "musan_dir": "", "am_options": "", "criterion": labeller.sizes.criterion}
    given = {name: value for name, value in experiment.options.given if name not in changes} | changes
    flags = [word for name, value in given.items() for word in (flag(name), value)]
    return {
        "labeller": labeller.recognizer,
        "labeller_flags": [*flags, *(experiment.choice.flags if experiment.options.distill else [])],
        "transcribed_set": labeller.train_set,
    }


def _gmm_flags(experiment: Experiment) -> list[object]:
    """The options of make_alignments.py."""
    options, sizes = experiment.options, experiment.sizes
    settings = {name: getattr(sizes, name) for name in ("leaves", "gaussians", "mono_hours", "tri_hours")}
    settings |= {"sample_rate": options.sample_rate, "train_set": experiment.train_set}
    settings["gmm_set"] = experiment.labeller and experiment.gmm_set
    settings["tree_of"] = not experiment.needs_numerators and options.init
    return ["--own-words", *(word for name, value in settings.items() if value for word in (flag(name), value))]


def _is_sweep(options: RecipeOptions, choices: list[TokenChoice]) -> bool:
    return len(choices) > 1 and options.stop_stage >= 4


def chosen_experiment(experiment: Experiment, choices: list[TokenChoice]) -> Experiment:
    """The experiment that a finished sweep has chosen, or else the only one."""
    from espresso_ext.runtime.files import read_json

    options = experiment.options
    if not _is_sweep(options, choices):
        return experiment
    best = read_json(experiment.exp / "sweep/report.json")["sweep"]["command"]
    [choice] = (each for each in choices if _command(options, each.flags) == best)
    return Experiment(options, choice, experiment.sizes)


def _held_out(experiment: Experiment, sets: list[str]) -> list[object]:
    return [word for name in sets for word in ("--held-out", experiment.data / name)]


def _word_flags(experiment: Experiment) -> list[object]:
    """The options of make_dictionary.py that decide the phones, which both of a recipe's dictionaries have."""
    options = experiment.options
    own_lexicon = f"{options.init}/lexicon.txt" if options.init else options.corpus_lexicon
    settings = {
        "normalize": str(options.normalize).lower(),
        "language": options.language,
        "lexicon": "" if experiment.is_ctc else options.lexicon or own_lexicon,
        "guess_pronunciations": str(options.guess_pronunciations).lower(),
    }
    flags: list[object] = [word for name, value in settings.items() if value for word in (flag(name), value)]
    return ["--ctc", *flags] if experiment.is_ctc else flags


def _dict_flags(experiment: Experiment) -> list[object]:
    """The options of make_dictionary.py for the dictionary that trains. It has the recipe's own LM."""
    if experiment.lm_dict == experiment.dict:
        return _lm_flags(experiment.options, experiment.sizes.min_count)
    own = replace(experiment.options, lm="", lm_text="", mix="", init="", max_words=None, max_ngrams=None)
    return [*_lm_flags(own, experiment.sizes.min_count), "--training-only"]


def _lm_flags(options: RecipeOptions, min_count: int) -> list[object]:
    """The options of make_dictionary.py for the LM that decodes. A mixed LM is pruned to a size, not by counts."""
    settings = {name: path for name in ("lm", "lm_text", "mix") if (path := getattr(options, name))} | options.lm_sizes
    inherited = [] if options.lm or options.lm_text or not options.init else list(Path(options.init).glob("lm.arpa*"))
    is_mixed = options.mix or options.lm_sizes or inherited
    if not is_mixed:
        settings["min_count"] = min_count
    flags: list[object] = [word for name, value in settings.items() for word in (flag(name), value)]
    if options.corpus_lm and not (options.lm or options.lm_text):
        flags += ["--mix" if is_mixed or options.language else "--lm", options.corpus_lm]
    return [*flags, *(word for file in inherited for word in ("--mix", file))]


def _quantizer_flags(experiment: Experiment) -> list[object]:
    choice = experiment.choice
    flags: list[object] = ["--type", choice.quantizer]
    flags += ["--num-codebooks", choice.num_codebooks, "--codebook-size", choice.codebook_size]
    if experiment.options.layout == "product":
        flags += ["--layout", "product"]
    if choice.quantizer == "guided":
        flags += ["--transcripts", experiment.data / experiment.quantizer_set]
    if experiment.eval_sets:
        flags += ["--valid", experiment.feats / "dev"]
    return flags


def _measure_flags(experiment: Experiment) -> list[object]:
    """The options and the tokens for measure_tokens.py: all that exists, or will by the time that it runs."""
    options = experiment.options
    name = experiment.quantizer_set
    if not (options.measure_only or (experiment.tokens / name).is_dir() or options.runs(5)):
        name = experiment.train_set
    flags: list[object] = ["--data-dir", experiment.data / name, "--quantizer", experiment.quant]
    if name == experiment.quantizer_set and ((experiment.feats / name).is_dir() or options.runs(3)):
        flags += ["--features", experiment.feats / name]
    alignments = experiment.gmm / "ali" / experiment.train_set
    if experiment.has_text and (
        alignments.is_dir() or (options.runs(2) and _has_kaldi(options) and not experiment.is_ctc)
    ):
        flags += ["--alignments", alignments]
    if options.device == "cpu":
        flags += ["--device", "cpu"]
    return [*flags, experiment.tokens / name]


def _sweep_flags(experiment: Experiment, choices: list[TokenChoice]) -> list[object]:
    options = experiment.options
    trains = experiment.has_text and options.stop_stage >= 6
    flags: list[object] = ["--nj", options.nj, "--finalists", options.finalists if trains else 0]
    if options.max_bit_rate:
        flags += ["--max-bit-rate", options.max_bit_rate]
    for choice in choices:
        each = Experiment(options, choice, experiment.sizes)
        flags += ["--setting", each.measures, each.scores, _command(options, choice.flags)]
    of_tokens = {"layout": "residual", "duration_penalty": "0"}
    resets = [(name, value) for name, value in of_tokens.items() if name in options.changed]
    plain = replace(options, given=(*options.given, *resets))
    for layer in dict.fromkeys(each.layer for each in choices):
        flags += ["--continuous", layer, _command(plain, TokenChoice(layer, CONTINUOUS).flags)]
    return flags


def _command(options: RecipeOptions, flags: list[str]) -> str:
    """The run.sh line with the options that shape this run's result, and then `flags`."""
    script = options.script if "/" in options.script else f"./{options.script}"
    kept = [(name, value) for name, value in options.given if name not in _NOT_OF_THE_RESULT | _OF_THE_CHOICE]
    if options.max_bit_rate and not options.is_given("max_bit_rate"):
        kept.append(("max_bit_rate", ""))  # It is set at the top of run.sh, and only a sweep takes it.
    return shlex.join([script, *(word for name, value in kept for word in (flag(name), value)), *flags])


def _has_kaldi(options: RecipeOptions) -> bool:
    return options.dry_run or shutil.which("copy-matrix") is not None


def _stages_left_out(experiment: Experiment) -> Variables:
    """For each stage that cannot run, the reason to skip it or to stop there."""
    options, skips, errors = experiment.options, dict[int, str](), dict[int, str]()
    if experiment.choice.is_continuous:
        skips |= dict.fromkeys((4, 5), "--quantizer is none")
    elif options.init:
        skips[4] = "--init brings its own"
    if not experiment.has_text:
        skips |= dict.fromkeys(KALDI_STAGES, "there are no transcripts")
        if not experiment.choice.is_continuous:
            skips[6] += f", so the recipe ends with its tokens, in {experiment.tokens}"
        if options.stage > 5:
            problem = f"{experiment.data}/train has no transcripts, which stages 6 to 8 need."
            errors |= dict.fromkeys(
                (6, 7, 8), f"{problem}\n       Import a corpus that has them, or give --stop-stage 5."
            )
    elif not _has_kaldi(options):
        if options.untranscribed:
            errors[2] = "--untranscribed needs a recognizer, and there is no Kaldi here to train one."
        if options.stop_stage > 2:
            skips[2] = "there is no Kaldi here; stages 3 to 5 run without it"
        if not (experiment.graph if experiment.is_ctc else experiment.gmm).is_dir():
            errors[6] = (
                "stages 2 and 6 to 8 need Kaldi, and there is none here.\n"
                "       Give --stop-stage 5 to end with the tokens, or set KALDI_ROOT in local/site.sh."
            )
    return {"stage_skips": skips, "stage_errors": errors}


def install_on_demand(experiment: Experiment) -> None:
    """After `pip install`, Kaldi and fairseq are fetched by the first run that needs them."""
    options = experiment.options
    needs_kaldi = experiment.has_text and options.runs(*KALDI_STAGES) and options.stop_stage not in (3, 4, 5)
    needs_kaldi |= (options.adapts and options.runs(3)) or (bool(options.untranscribed) and options.runs(2))
    is_on_demand = os.environ.get("ESPRESSO_ON_DEMAND") == "true"
    if needs_kaldi and is_on_demand and subprocess.run([ROOT / "local/install.sh"], stdout=sys.stderr).returncode:
        sys.exit(1)  # The script has said why.
