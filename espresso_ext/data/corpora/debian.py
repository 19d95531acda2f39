"""Corpora that Debian has as packages. Nothing is installed, and root is not needed."""

import getpass
import shutil
import subprocess
from pathlib import Path

from espresso_ext.runtime.errors import warn


def unpack_packages(packages: list[str], folder: Path) -> bool:
    """Download the packages and unpack them into `folder`. Returns whether apt is there and gave them."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        return False
    # apt gets its own package lists and cache: the system's may be absent, and only root can update them.
    folder = folder.absolute()
    (folder / "lists/partial").mkdir(parents=True)
    options = {"Dir::State::Lists": folder / "lists", "Dir::Cache": folder, "APT::Sandbox::User": getpass.getuser()}
    apt = ["apt-get", *(f"-o{name}={value}" for name, value in options.items())]
    subprocess.run([*apt, "update"], capture_output=True)  # It fails if any source is down; the rest may be enough.
    try:
        subprocess.run([*apt, "download", *packages], cwd=folder, capture_output=True, text=True, check=True)
        for package in folder.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, folder], capture_output=True, text=True, check=True)
    except subprocess.CalledProcessError as error:
        warn(f"apt did not give {' and '.join(packages)}:\n{error.stderr.strip()}")
        return False
    return True
