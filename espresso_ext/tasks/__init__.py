"""The only code that imports fairseq. `--user-dir espresso_ext`, or importing this package, registers its names.

Start with `hybrid`, the task. It takes batches from `datasets` or `cuts`, and passes them to `models` and `criteria`.
`adaptation` is the same task with some of an encoder's blocks in front.
fairseq reads the types of its config classes at run time, so these modules cannot postpone annotations.
"""

import argparse

import torch

from espresso_ext.tasks import adaptation, criteria, hybrid, models, scheduler  # noqa: F401

# A checkpoint holds the model's settings as a Namespace. Without this, fairseq could not resume from it.
torch.serialization.add_safe_globals([argparse.Namespace])
