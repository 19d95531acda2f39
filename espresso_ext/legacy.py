"""The old names of the modules that users' recipes import.

`espresso-ext new --from` copies a recipe's local/ scripts, and the copies keep the imports that they were made with.
"""

import filecmp
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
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
        """Python makes an empty module, which `exec_module` fills or replaces."""

    def exec_module(self, module: ModuleType) -> None:
        moved = import_module(MOVED[module.__name__])
        if module.__name__ == "espresso_ext.files":
            # Recipes write to data/local, where users edit files, with this `write_lines` and with `shutil.copyfile`.
            ownership = import_module("espresso_ext.runtime.ownership")
            vars(module).update({name: value for name, value in vars(moved).items() if not name.startswith("__")})
            vars(module).update(write_lines=ownership.publish_lines)
            sys.addaudithook(_back_up_before_copy)
        else:
            sys.modules[module.__name__] = moved


def _back_up_before_copy(event: str, arguments: tuple) -> None:
    """An audit hook that moves a file to a backup before `shutil.copyfile` replaces it with different content."""
    if event == "shutil.copyfile":
        source, target = map(Path, arguments)
        if target.is_file() and not filecmp.cmp(source, target, shallow=False):
            import_module("espresso_ext.runtime.ownership").set_aside(target.parent, [target.name])
