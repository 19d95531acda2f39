"""The wheel, in a virtual environment outside the checkout that has no Kaldi, no fairseq and no extra."""

import json
import os
import re
import shutil
import site
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import soundfile
from support import PRETRAINED, ROOT, noise, run, shell

from espresso_ext.data.datadir import DataDir
from espresso_ext.runtime.extras import EXTRAS

pytestmark = pytest.mark.full
CYRILLIC = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "АБЦДЕФГХИЙКЛМНОПЧРСТУВШЩЫЗ")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment sees our other libraries through links, which spares the test a download of torch."""
    home = tmp_path_factory.mktemp("installed") / "my home"
    tracked = shell("git ls-files -z --cached --others --exclude-standard", cwd=ROOT).strip("\0").split("\0")
    for name in [*tracked, "egs/an4/exp/local/secret.py", "local/site.sh"]:
        (home / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / (name if name in tracked else "LICENSE"), home / "source" / name)
    shell("python3 -m pip wheel -q --no-deps ./source && python3 -m venv --without-pip venv", cwd=home)
    [wheel], [libraries] = home.glob("*.whl"), home.glob("venv/lib/python3.??/site-packages")
    shell(f"python3 -m pip --python venv/bin/python3 install -q --no-deps {wheel.name} && rm -r source", cwd=home)
    for each in Path(site.getsitepackages()[0]).iterdir():
        if not re.search("espresso|fairseq", each.name) and each.name not in EXTRAS:
            (libraries / each.name).symlink_to(each)
    ours = [folder for folder in os.get_exec_path() if str(ROOT) in folder or shutil.which("copy-matrix", path=folder)]
    path = [str(home / "venv/bin"), *(folder for folder in os.get_exec_path() if folder not in ours)]
    variables = {name: value for name, value in os.environ.items() if not re.match("ESPRESSO_|KALDI_|PYTHON", name)}
    variables |= {"PATH": ":".join(path), "ESPRESSO_ENV": str(home.parent / "env")}
    return SimpleNamespace(home=home, wheel=wheel, shell=lambda script: shell(script, cwd=home, env=variables))


def test_the_wheel_has_every_script_and_no_experiment(installed):
    names = zipfile.ZipFile(installed.wheel).namelist()
    scripts = [
        file
        for pattern in ("steps/*.py", "steps/compat/*.py", "utils/*.??", "egs/*/*.sh")
        for file in ROOT.glob(pattern)
    ]
    assert {f"espresso_ext/share/{file.relative_to(ROOT)}" for file in scripts} <= set(names)
    assert "espresso_ext/report/page.html" in names and not re.search(r"secret|/site\.sh", " ".join(names))


def test_the_wheel_lists_each_optional_library_under_its_extra_and_under_all(installed):
    listed = installed.shell("""python3 -c 'import importlib.metadata as m; print(*m.requires("espresso-ext"))'""")
    for package, extra in EXTRAS.values():
        assert set(re.findall(rf"\b{package}>=[\w.]+(?:; extra == .(\w+))?", listed)) == {extra, "all"}


def test_a_copied_recognizer_transcribes_aligns_and_takes_new_words_and_sets_nothing_up(installed):
    shutil.copytree(ROOT / "tests/stored/c1a04dc/recognizer-plain", installed.home / "tones")
    (installed.home / "said").mkdir()
    shutil.copy(ROOT / "tests/stored/tones.wav", installed.home / "said")
    (installed.home / "said/tones.txt").write_text("mid low high")
    (installed.home / "names.txt").write_text("middle\tMA MB\n")
    printed = installed.shell(
        """! command -v copy-matrix; transcribe="espresso-ext transcribe --detect-speech false"
        $transcribe tones said/tones.wav; $transcribe --words names.txt tones said/tones.wav
        espresso-ext align_text --format srt tones said aligned; cat aligned/tones.srt"""
    )
    assert printed.startswith("tones MID LOW\ntones MIDDLE LOW\n") and re.search(r"-->.*\nmid low high", printed)
    assert not (installed.home.parent / "env").exists()


def test_a_missing_extra_is_named(installed):
    (installed.home / "rows.parquet").write_bytes(b"PAR1")
    printed = installed.shell("espresso-ext import_data rows.parquet rows 2>&1 || true")
    assert printed.startswith("error: this needs pyarrow") and "pip install '.[parquet]'" in printed


def test_without_transcripts_a_recipe_ends_with_tokens_and_sets_nothing_up(installed, tiny_encoder):
    (installed.home / "unheard").mkdir()
    for number in range(5):
        soundfile.write(installed.home / f"unheard/{number}.flac", noise(32000, number), 22050)
    printed = installed.shell(
        f"""espresso-ext doctor; espresso-ext new plain; espresso-ext new copy --from an4; copy/run.sh --dry-run
        plain/run.sh --corpus-dir unheard --speaker-pattern '(\\d)[.]flac'\\
        --encoder {tiny_encoder} --layer 1 --codebook-size 8
        python3 -c 'import glob, espresso_ext as e; print(e.Tokenizer.load(*glob.glob("plain/exp/*/*/quantizer"))("unheard/0.flac").shape)'"""  # noqa: E501
    )
    assert re.search(r"Kaldi +missing.*espresso-ext setup", printed) and re.search(r"fairseq +missing", printed)
    assert "copy/local/prepare.py" in printed and "ends with its tokens" in printed and printed.endswith("(72, 1)\n")
    assert not (installed.home.parent / "env").exists() and str(ROOT / "steps") not in printed


@pytest.mark.skipif(sys.platform != "linux", reason="conda-forge has Kaldi and fairseq for Linux")
def test_the_guides_commands_reach_a_wer_in_another_script(installed, tmp_path):
    run("egs/asterisk/run.sh", "--work-dir", tmp_path, "--stop-stage", 1)
    data, folder = DataDir(tmp_path / "data/train"), installed.home / "recordings"
    folder.mkdir()
    seconds = data.durations()
    for key, words in data.text().items():
        if 1.2 < seconds[key] < 2.6:
            name = key.upper().translate(CYRILLIC).replace("-", " ")
            soundfile.write(folder / f"{name}.flac", data.audio[key].read(8000), 8000)
            (folder / f"{name}.txt").write_text(" ".join(words).translate(CYRILLIC).capitalize() + ".")
    shutil.copy(folder / f"{name}.flac", installed.home / "talk.flac")

    small = f"--encoder {PRETRAINED} --layer 5 --codebook-size 500 --criterion cross_entropy"  # The speech is English.
    blocks = re.findall(r"(?s)```bash\n(.*?)```", (ROOT / "docs/your-own-corpus.md").read_text())
    first, afterwards, _ = (
        installed.shell(block.replace("--language ru", f"--language ru {small}")) for block in blocks
    )
    characters, words = (float(line.split()[1]) for line in first.splitlines()[-2:])
    assert first.splitlines()[-1].startswith("%WER") and characters < 45 and words < 72 and "OOV rate" in first
    assert re.search(r"(?m)^talk( [\u0430-\u044f']+)+$", afterwards) and (installed.home / "export/few.wrd").exists()
    [report] = installed.home.glob("my-recipe/exp/*/*/*/score/report.json")
    assert sorted(row["kind"] for row in json.loads(report.read_text())["systems"]) == ["gmm", "tokens", "transcripts"]
    assert "missing" not in "".join(re.findall("(?m)^(?:Kaldi|fairseq).*", installed.shell("espresso-ext doctor")))
