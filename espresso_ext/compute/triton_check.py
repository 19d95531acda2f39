"""Checking a Triton kernel on the GPU at hand, before it is trusted."""

from collections.abc import Callable

from espresso_ext.runtime.errors import warn


def passes(check: Callable[[], None], otherwise: str) -> bool:
    """Run `check`, which builds a kernel and compares its results. If it fails, warn what happens instead."""
    try:
        check()
    except Exception as error:  # Triton has no common class for a missing compiler, an old card or an old driver.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        warn(
            f"{otherwise}, which is slower. Our GPU kernel failed with {cause}\n"
            "It needs Triton, which comes with PyPI's CUDA torch, and a C compiler."
        )
        return False
    return True
