"""What a script imports when its Python lacks the real package: an error that says so.

This folder has no __init__.py, so Python turns to it only if it finds espresso_ext nowhere else.
"""

import sys

sys.exit(
    f"error: {sys.argv[0]} needs the package espresso_ext, and {sys.executable} does not have it.\n"
    "       Run `. ./path.sh` first, in your recipe's folder or at the root of the clone."
)
