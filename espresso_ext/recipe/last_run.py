"""The options that shaped a work dir's data, which are kept so that the next run can be compared with them."""

import shlex
from pathlib import Path

from espresso_ext.recipe.defaults import system_for
from espresso_ext.recipe.options import RecipeOptions
from espresso_ext.runtime.errors import EspressoError, warn
from espresso_ext.runtime.values import flag

KALDI_STAGES = (2, 6, 7, 8)
_OPTIONS_FILE = "data/options.json"
_VERSION = 1
_STAGES_SHAPED_BY: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("skip_bad", "no_text", "speaker_pattern", "tier", "align_with", "import_options"), (1,)),
    "corpus_dir": (1,),
    **dict.fromkeys(("lexicon", "guess_pronunciations", "lm", "lm_text", "mix"), KALDI_STAGES),
    "normalize": (1, 2),
    "language": (2,),
    "eval_sets": (2,),
}


def announce_option_changes(options: RecipeOptions) -> None:
    """Refuse an option that comes too late to shape the data dirs, and warn of one that the last run had."""
    before, given = _last_options(options), _given_options(options)
    late = [
        flag(name)
        for name, value in given.items()
        if 1 in _STAGES_SHAPED_BY[name]
        and before.get(name) != value
        and (name in before or getattr(options, name) != getattr(RecipeOptions, name))
    ]
    if late and "corpus_dir" in before and "corpus_dir" not in _options_at_work(options):
        raise EspressoError(
            f"the data dirs were made from {before['corpus_dir']} without this run's {', '.join(late)}.",
            "To make them again, run from --stage 1 with --corpus-dir. To use them as they are, drop the option.",
        )
    _check_language(options, before, given)
    if dropped := {name: value for name, value in before.items() if name in _options_at_work(options) - given.keys()}:
        warn(
            f"the last run in {options.work_dir} had {as_flags(dropped)}, and this run goes without.\n"
            "Give it again, or set it at the top of run.sh to keep it."
        )


def _check_language(options: RecipeOptions, before: dict[str, str], given: dict[str, str]) -> None:
    """The language is in no folder's name, so a run must neither forget it nor bring it after stage 2."""
    last = before.get("language", "")
    if options.runs(2) and last and "language" not in given:
        raise EspressoError(
            f"the last run in {options.work_dir} had --language {last}, and this run would replace its LM.",
            "Give it again, or set it at the top of run.sh. To go without, give --language ''.",
        )
    takes_defaults = options.defaults_by_language and options.stop_stage >= 3 and "language" not in given
    if takes_defaults and system_for(last) != system_for(""):
        raise EspressoError(
            f"the last run in {options.work_dir} had --language {last}, and this run would take English's defaults.",
            "Give it again, or set it at the top of run.sh.",
        )
    is_late = not options.runs(2) and options.runs(*KALDI_STAGES) and any(options.work_dir.glob("data/dict*"))
    if is_late and given.get("language", last) != last:
        raise EspressoError(
            f"the LM in {options.work_dir} was made with another --language, which only stage 2 can change.",
            "Give --stage 2. Steps that the change does not affect are skipped.",
        )


def remember_options(options: RecipeOptions) -> None:
    """Call it after stage 1, so that the options of a failed import are not taken for those of the data dirs."""
    from espresso_ext.runtime.files import write_json

    before, at_work = _last_options(options), _options_at_work(options)
    now = {name: value for name, value in before.items() if name not in at_work}
    now |= {name: value for name, value in _given_options(options).items() if name in at_work}
    if now != before:
        write_json(options.work_dir / _OPTIONS_FILE, {"version": _VERSION, "options": now})


def _last_options(options: RecipeOptions) -> dict[str, str]:
    from espresso_ext.runtime.files import check_version, read_json

    if not (file := options.work_dir / _OPTIONS_FILE).exists():
        return {}
    check_version(file, stored := read_json(file), _VERSION)
    return stored["options"]


def _given_options(options: RecipeOptions) -> dict[str, str]:
    """Those of the command line, and those that are set at the top of run.sh."""
    given = {name: value for name, value in (*options.changed.items(), *options.given) if name in _STAGES_SHAPED_BY}
    if options.language:
        given["language"] = options.language
    if options.corpus_dir:
        given["corpus_dir"] = str(Path(options.corpus_dir).resolve())
    return given


def _options_at_work(options: RecipeOptions) -> set[str]:
    """The options that shape a stage of this run. Without --corpus-dir, stage 1 imports nothing."""
    return {
        name
        for name, stages in _STAGES_SHAPED_BY.items()
        if options.runs(*(stage for stage in stages if stage != 1 or options.corpus_dir))
    }


def as_flags(values: dict[str, str]) -> str:
    return " ".join(f"{flag(name)} {shlex.quote(value)}" for name, value in values.items())
