"""An encoder that costs nothing, for host.py. `main` runs the real step that the command line names with it.

It takes a GPU's path through the package, and stands in for all that a card would do. A batch of samples is gathered
as usual, and goes to torch's meta device, which has shapes and no values. Features are converted and checked there.
They come back in buffers that are sized and reused as torch's pinned memory is.
"""

import runpy
import sys

from espresso_ext.encoders.checkpoints.checkpoint import Checkpoint
from espresso_ext.encoders.checkpoints.kinds import Kind


class FreeCheckpoint(Checkpoint):
    """The jobs get this in a pickle, and so need no change."""

    @property
    def kind(self) -> Kind:
        return Kind("free_model:FreeModel")


def main() -> None:
    Checkpoint.open = FreeCheckpoint.open  # type: ignore[method-assign]
    sys.argv.pop(0)
    runpy.run_path(sys.argv[0], run_name="__main__")
