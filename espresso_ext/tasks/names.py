"""Sharing fairseq's registries with Espresso."""

from collections.abc import Callable, Container
from typing import Any


def unless_taken(taken: Container[str], register: Callable[..., Any], name: str, **options: Any) -> Any:
    """fairseq's decorator for `name`. Where Espresso itself is installed, it has the name already, and keeps it."""
    return (lambda cls: cls) if name in taken else register(name, **options)
