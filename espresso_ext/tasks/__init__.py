"""The only code that imports fairseq. `--user-dir espresso_ext`, or importing this package, registers its names.

fairseq reads the types of its config classes at run time, so these modules cannot postpone annotations.
"""

from espresso_ext.tasks import criteria, distillation, hybrid, models, scheduler  # noqa: F401
