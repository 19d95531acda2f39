"""Install conda-forge packages into a prefix, with no conda client."""

import argparse
import asyncio
import os

from rattler import VirtualPackage, install, solve


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix")
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--without", nargs="+", default=[], help="packages to leave out, because pip will install them")
    args = parser.parse_args()
    records = await solve(["conda-forge"], args.specs, virtual_packages=VirtualPackage.detect())
    wanted = [record for record in records if record.name.normalized not in args.without]
    await install(wanted, args.prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main())
    os._exit(0)  # rattler's threads can crash the interpreter as it shuts down.
