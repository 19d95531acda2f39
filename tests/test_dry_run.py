import os
import shlex
import sys

from support import run


def test_a_dry_run_works_where_python_is_a_shim(tmp_path):
    """pyenv's shims are scripts that find bash and other programs on the PATH."""
    shim = tmp_path / "python3"
    shim.write_text(f'#!/usr/bin/env bash\nexec env {shlex.quote(sys.executable)} "$@"\n')
    shim.chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.defpath}", "ESPRESSO_ENV": str(tmp_path / "env")}
    options = ["--subset", 960, "--stop-stage", 0, "--work-dir", tmp_path / "work", "--dry-run"]
    done = run("egs/librispeech/run.sh", *options, env=variables)
    assert "local/download.py" in done.stdout and "bash" not in done.stderr
