"""Each command in the docs still parses, and each link leads somewhere."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from types import ModuleType

import pytest
from support import ROOT, run

from espresso_ext import cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("egs/*/RESULTS.md"))]
OTHER_PROGRAMS = {".", "pip", "python3", "copy-matrix", "latgen-faster-mapped", "fairseq-train", "nvidia-smi"}
OTHER_PROGRAMS |= {"tests/run.sh", "local/install.sh"}
# In one write, since the programs of a pipe run at once.
_RECORD = "import json, os, sys; os.write(1, json.dumps(sys.argv[1:]).encode() + bytes([10]))"


class Parsed(Exception):
    pass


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
    def parse_only(parser):
        parse(parser)
        raise Parsed

    parse = cli.Parser.parse_args
    monkeypatch.setattr(cli.Parser, "parse_args", parse_only)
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
            run(program.replace("my-recipe", "egs/TEMPLATE"), "--dry-run", *arguments, cwd=tmp_path)
            continue
        monkeypatch.setattr(sys, "argv", [str(program), *arguments])
        with pytest.raises(Parsed):
            runpy.run_path(str(ROOT / program))["main"]()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_somewhere_and_python_compiles(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    for code in re.findall(r"(?s)```python\n(.*?)```", page.read_text()):
        compile(code, page, "exec")
