"""Each command in the docs still parses, each Python example runs, and each link leads somewhere."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from types import ModuleType

import numpy as np
import pytest
import soundfile
from inprocess import check_arguments
from support import ROOT, run

from espresso_ext.data.datadir import DataDir
from espresso_ext.data.manifests import make_cuts

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("egs/*/RESULTS.md"))]
OTHER_PROGRAMS = {
    ".",
    "pip",
    "python3",
    "copy-matrix",
    "latgen-faster-mapped",
    "fairseq-train",
    "nvidia-smi",
    "praat",
    "micromamba",
    "export",
    "cp",
}
OTHER_PROGRAMS |= {"tests/run.sh", "local/install.sh", "lattice-add-penalty", "lattice-best-path", "awk", "sed"}
PATH_OPTIONS = {
    "--corpus-dir",
    "--musan-dir",
    "--lexicon",
    "--lm",
    "--lm-text",
    "--mix",
    "--rescore-lm",
    "--align-with",
    "--untranscribed",
}
# In one write, since the programs of a pipe run at once.
_RECORD = "import json, os, sys; os.write(1, json.dumps(sys.argv[1:]).encode() + bytes([10]))"


def commands(page, folder):
    """As bash splits them, with nothing run: every program is a function that records its arguments."""
    text = page.read_text()
    script = "\n".join(re.findall(r"(?s)```bash\n(.*?)```", text) + re.findall(r"`(egs/\w+/run\.sh[^`<]*)`", text))
    record = shlex.join([sys.executable, "-Sc", _RECORD])
    programs = {".", *re.findall(r"[\w.-]+(?:/[\w.-]+)*/[\w-]+\.(?:py|sh)\b", script)}
    stubs = [f'command_not_found_handle() {{ {record} "$@" >&3; }}', "exec 3>&1", "PATH=/none"]
    stubs += [f'{name}() {{ command_not_found_handle {name} "$@"; }}' for name in programs]
    done = subprocess.run(["bash", "-ec", "\n".join([*stubs, script])], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return map(json.loads, done.stdout.splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_command_parses(page, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for peer in (
        "faiss",
        "onnxruntime",
        "onnxruntime.quantization",
    ):  # Parsing a benchmark's options needs none of them.
        monkeypatch.setitem(sys.modules, peer, ModuleType(peer))
    for program, *arguments in commands(page, tmp_path):
        if program == "espresso-ext" and arguments[0] not in ("new", "doctor", "setup"):
            [program], arguments = ROOT.glob(f"[su]t[ei]*/{arguments[0]}.py"), arguments[1:]
        if program in OTHER_PROGRAMS or program == "espresso-ext":  # tests/test_install.py runs those of the latter.
            continue
        if str(program).endswith("run.sh"):
            if "--init" in arguments:  # Even a dry run reads the recognizer.
                [stored] = ROOT.glob("tests/stored/*/recognizer*/lexicon.txt")
                arguments[arguments.index("--init") + 1] = str(stored.parent)
            arguments = [re.sub("^/path/to/", "", each) for each in arguments]
            for flag, name in pairwise(arguments):
                if flag in PATH_OPTIONS:
                    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                    (tmp_path / name).touch()
            run(program.replace("my-recipe", "egs/TEMPLATE"), "--dry-run", *arguments, cwd=tmp_path)
            continue
        check_arguments(str(program), arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_python_examples_run(page, exp, tmp_path, monkeypatch):
    """A page's examples run in order, in a folder with the files that they name."""
    monkeypatch.chdir(tmp_path)
    quantizer = exp.model.with_name("quantizer")
    links = {
        "exp/latest/quantizer": quantizer,
        "exp/feats": exp.feats / "dev",
        "egs/asterisk/exp/latest/quantizer": quantizer,
        "egs/asterisk/exp/gmm": exp.gmm,
    }
    for name, target in links.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(target)
    shutil.copytree(exp.model / "recognizer", "exp/recognizer")
    speech = [each.read(16000) for each in list(DataDir(exp.work / "data/dev").audio.values())[:3]]
    soundfile.write("talk.flac", np.concatenate(speech), 16000)
    if "my/cuts" in page.read_text():
        make_cuts([DataDir(exp.work / "data/train")], None, tmp_path / "my/cuts")
    exec(compile("\n".join(re.findall(r"(?s)```python\n(.*?)```", page.read_text())), page, "exec"), {})
