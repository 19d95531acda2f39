"""The `espresso-ext` command."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import NoReturn

import espresso_ext
from espresso_ext import cli
from espresso_ext.runtime.errors import EspressoError
from espresso_ext.runtime.files import write_lines
from espresso_ext.runtime.home import ROOT

_USAGE = """\
usage: espresso-ext new <dir> [--from <recipe>]   start a recipe for a corpus of your own
       espresso-ext doctor                        say what this machine has, and how to get the rest
       espresso-ext setup                         get Kaldi and fairseq now, not when a recipe first needs them
       espresso-ext <step> ...                    run a script of steps/ or utils/; each has --help
"""


def main() -> None:
    cli.run(_dispatch)


def _dispatch() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    files = [file for folder in ("steps", "utils", "steps/compat") for file in sorted(ROOT.glob(f"{folder}/*.py"))]
    scripts = {("compat/" if file.parent.name == "compat" else "") + file.stem: file for file in files}
    step = name.replace("-", "_").removeprefix("steps/").removeprefix("utils/").removesuffix(".py")
    if name in ("-h", "--help", "help"):
        print(f"{_USAGE}\nsteps:", *scripts, sep="\n  ")
    elif name == "--version":
        print(f"espresso-ext {espresso_ext.__version__}")
    elif name == "new":
        _new(arguments)
    elif name == "doctor":
        _run_on_path(sys.executable, "-m", "espresso_ext.cli.doctor", *arguments)
    elif name == "setup" and not arguments:
        _run_on_path(
            "bash", "-c", '"$0" && exec "$1" -m espresso_ext.cli.doctor', str(ROOT / "local/install.sh"), sys.executable
        )
    elif step in scripts:
        _run_on_path(sys.executable, str(scripts[step]), *arguments)
    else:
        raise EspressoError(f"`{' '.join(sys.argv[1:])}` is not a command or a step.", "See espresso-ext --help.")


def _path_script() -> str:
    python = shlex.quote(sys.executable)
    return f"ESPRESSO_PYTHON={python} ESPRESSO_ON_DEMAND=true\n. {shlex.quote(str(ROOT / 'path.sh'))}"


def _run_on_path(*command: str) -> NoReturn:
    os.execvp("bash", ["bash", "-c", f'{_path_script()} && exec "$@"', "bash", *command])


def _new(arguments: list[str]) -> None:
    shipped = sorted(file.parent.name for file in ROOT.glob("egs/*/run.sh"))
    parser = cli.Parser(
        "Make a recipe. Its run.sh, cmd.sh and local/ are yours to edit, and its steps/ and utils/ are links to ours."
    )
    parser.add_argument("--from", dest="source", default="TEMPLATE", help=f"{', '.join(shipped)}, or a recipe's folder")
    parser.add_argument("folder", type=Path)
    parser.prog = "espresso-ext new"
    args = parser.parse_args(arguments)
    folder: Path = args.folder
    source = next((ROOT / "egs" / name for name in shipped if name.lower() == args.source.lower()), Path(args.source))
    if not (source / "run.sh").is_file():
        raise EspressoError(f"{args.source} is not a recipe.", f"Give {', '.join(shipped)}, or a folder with a run.sh.")
    own = [name for name in ("run.sh", "cmd.sh", "local", "conf") if (source / name).exists()]
    if taken := [name for name in (*own, "path.sh", "steps", "utils") if os.path.lexists(folder / name)]:
        raise EspressoError(f"{folder} already has a {taken[0]}.", "Give a new folder.")

    folder.mkdir(parents=True, exist_ok=True)
    for name in own:
        if (source / name).is_dir():
            shutil.copytree(source / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            text = (source / name).read_text(encoding="utf-8")
            write_lines(folder / name, [text.replace("/../../utils/", "/utils/").rstrip()])
    (folder / "run.sh").chmod(0o755)
    for name in ("steps", "utils"):
        (folder / name).symlink_to(ROOT / name)
    comment = "# Source this file to call steps/ and utils/ yourself. To use your own Kaldi, set KALDI_ROOT here."
    write_lines(folder / "path.sh", ["# shellcheck shell=bash", comment, _path_script()])
    corpus = (
        " --corpus-dir <a folder, a table or a manifest> --language <its code>" if source.name == "TEMPLATE" else ""
    )
    print(f"Made {folder}. Next: {shlex.quote(os.path.join(folder, 'run.sh'))}{corpus}")  # noqa: PTH118 (keeps ./)
