"""Installs conda-forge packages. It runs as a script, since py-rattler can abort its interpreter at exit."""

import asyncio
import os
import sys
from pathlib import Path

CHANNELS = ["conda-forge"]
UNSATISFIABLE = 3


async def install(downloads: str, draft: str, prefix: str, *specs: str) -> int:
    import rattler
    from rattler.exceptions import SolverError

    gateway = rattler.Gateway(cache_dir=Path(downloads, "index"))
    platforms = [rattler.Subdir.current(), rattler.Subdir("noarch")]
    try:
        records = await rattler.solve(
            CHANNELS, specs, gateway, platforms, virtual_packages=rattler.VirtualPackage.detect()
        )
    except SolverError as error:
        print(str(error).strip(), file=sys.stderr)
        for spec in specs:
            name = spec.partition("=")[0]
            found = await gateway.query(CHANNELS, platforms, [name], recursive=False)
            versions = sorted({record.version for source in found for record in source})
            listed = ", ".join(map(str, versions)) or "none"
            print(f"Versions of {name} for {platforms[0]}: {listed}.", file=sys.stderr)
        return UNSATISFIABLE
    await rattler.install(
        records,
        draft,
        cache_dir=Path(downloads, "packages"),
        alternative_target_prefix=prefix,
        execute_link_scripts=False,
        show_progress=False,
    )
    return 0


if __name__ == "__main__":
    try:
        status = asyncio.run(install(*sys.argv[1:]))
    except Exception as failure:
        print(failure, file=sys.stderr)
        status = 1
    os._exit(status)
