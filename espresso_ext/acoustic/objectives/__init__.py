"""The training objectives. docs/architecture.md shows how to add one.

Recipes read this table before any environment is installed. So the modules here import only the standard library at
the top, and import torch inside their methods.
"""

from collections.abc import Mapping
from typing import Any

from espresso_ext.acoustic.objectives.base import Objective
from espresso_ext.acoustic.objectives.cross_entropy import CrossEntropy
from espresso_ext.acoustic.objectives.ctc import Ctc
from espresso_ext.acoustic.objectives.lattice_free_mmi import LatticeFreeMmi
from espresso_ext.runtime.errors import EspressoError

OBJECTIVES: dict[str, type[Objective]] = {
    each.name: each
    for each in (
        CrossEntropy,
        LatticeFreeMmi,
        Ctc,
    )
}


def stored_objective(stored: Mapping[str, Any], path: object) -> type[Objective]:
    """The objective that a model file, a decode dir or a recognizer names.

    Older files have the flag `is_chain` in place of a name. A GMM's lattices have neither, and are treated as those of
    cross-entropy.
    """
    name = stored.get("objective") or (LatticeFreeMmi if stored.get("is_chain") else CrossEntropy).name
    if name not in OBJECTIVES:
        raise EspressoError(
            f"{path} comes from the objective {name}, which this copy of espresso-ext does not have.",
            f"Use the copy that trained the model. This one has {', '.join(OBJECTIVES)}.",
        )
    return OBJECTIVES[name]
