from types import SimpleNamespace

import pytest
from support import RECIPE, run, short_prompts


@pytest.fixture(scope="session")
def exp(tmp_path_factory):
    work = tmp_path_factory.mktemp("recipe") / "my work"
    options = ["--work-dir", work, "--nj", 2, "--layer", 7, "--codebook-size", 100]
    short_prompts(work)
    tokenized = run(RECIPE, *options, "--stage", 3, "--stop-stage", 5)
    assert not (work / "exp/gmm").exists()
    done = run(RECIPE, *options, "--stage", 2)
    [frames] = work.glob("exp/*-layer7-auto")
    places = {"gmm": work / "exp/gmm", "feats": frames / "feats", "tokens": frames / "kmeans-1x100/tokens"}
    model = frames / "kmeans-1x100/tdnn-cross_entropy"
    return SimpleNamespace(work=work, options=options, tokenized=tokenized, done=done, model=model, **places)


@pytest.fixture(scope="session")
def chain(exp):
    run(RECIPE, *exp.options, "--stage", 6, "--criterion", "lattice_free_mmi", "--report", "false")
    return exp.model.with_name("tdnn-lattice_free_mmi-xent0.1")
