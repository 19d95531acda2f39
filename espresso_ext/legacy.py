"""The old names of the modules that users' recipes import.

`espresso-ext new --from` copies a recipe's local/ scripts, and the copies keep the imports that they were made with.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "espresso_ext.command": "espresso_ext.cli.command",
    "espresso_ext.data.download": "espresso_ext.data.corpora.download",
    "espresso_ext.data.english": "espresso_ext.data.corpora.english",
    "espresso_ext.data.gigaspeech": "espresso_ext.data.corpora.gigaspeech",
    "espresso_ext.data.lexicon": "espresso_ext.lm.lexicon",
    "espresso_ext.data.librispeech": "espresso_ext.data.corpora.librispeech",
    "espresso_ext.errors": "espresso_ext.runtime.errors",
    "espresso_ext.files": "espresso_ext.runtime.files",
    "espresso_ext.output": "espresso_ext.runtime.output",
}


class MovedModules:
    """An import hook that answers an old name with the module that has taken its place."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty module, which `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
