"""Sharing fairseq's registries with Espresso."""

from collections.abc import Callable, Container
from typing import Any


def unless_taken(taken: Container[str], register: Callable[..., Any], name: str, **options: Any) -> Any:
    """fairseq's decorator that registers `name`. If Espresso itself has registered the name, it does nothing."""
    return (lambda cls: cls) if name in taken else register(name, **options)
