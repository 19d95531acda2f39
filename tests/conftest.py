import signal

import pytest
from hypothesis import settings
from support import AN4, REFERENCE, tiny_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the programs that the tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture stay in one process. The longest groups go first, for an even end."""

    def group(item):
        return "recipe" if item.path.parent.name == "recipes" and "exp" in item.fixturenames else item.path.stem

    items.sort(key=lambda item: group(item) not in ("recipe", "test_install", "test_newest", "test_large_corpora"))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    tiny_model(folder)
    return folder


@pytest.fixture(scope="session")
def an4():
    if not AN4.exists():
        pytest.skip("needs the AN4 corpus in ../shared/corpora/an4")
    return AN4


@pytest.fixture(scope="session")
def reference():
    if not REFERENCE.exists():
        pytest.skip("needs the other tools' files in ../shared/reference")
    return REFERENCE
