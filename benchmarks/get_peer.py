#!/usr/bin/env python3
"""Prints the path of a peer's program, which is first built or installed in the work folder if need be.

peers     peers/, which embeds rsp-rs and Oxigraph's in-memory store; $BIFRONS_PEERS names a build that is at hand
oxigraph  Oxigraph's own command line from PyPI, whose store is on disk
lint      only runs clippy on peers/
"""

import argparse
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from harness import ROOT, made, run

PEERS = ROOT / "benchmarks/peers"
VERSIONS = {crate["name"]: crate["version"] for crate in tomllib.loads((PEERS / "Cargo.lock").read_text())["package"]}


def cargo(work: Path, command: str, *arguments: str) -> Path:
    """Runs Cargo on peers/, with a copy of rsp-rs that leaves out Oxigraph's RocksDB, which it never opens."""
    crate = f"rsp-rs-{VERSIONS['rsp-rs']}"

    def copy(path: Path) -> None:
        run("cargo", "info", f"rsp-rs@{VERSIONS['rsp-rs']}")
        registry = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry/src"
        manifest = shutil.copytree(next(registry.glob(f"*/{crate}")), path) / "Cargo.toml"
        heading = "[dependencies.oxigraph]\n"
        text = manifest.read_text().replace(heading, f"{heading}default-features = false\n")
        manifest.write_text(f'{text}\n[lints.rust]\nwarnings = "allow"\n')

    patch = f"patch.crates-io.rsp-rs.path='{made(work / crate, copy).resolve()}'"
    target = work / "peers"
    flags = (f"--manifest-path={PEERS}/Cargo.toml", f"--target-dir={target}", f"--config={patch}")
    subprocess.run(["cargo", command, "--locked", *flags, *arguments], check=True)
    return target


def peers(work: Path) -> Path:
    return Path(os.environ.get("BIFRONS_PEERS") or cargo(work, "build", "--release") / "release/peers")


def oxigraph(work: Path) -> Path:
    package = f"oxigraph=={VERSIONS['oxigraph']}"
    folder = made(
        work / f"oxigraph-{VERSIONS['oxigraph']}",
        lambda path: run(sys.executable, "-m", "pip", "install", "--target", path, package),
    )
    return folder / "bin/oxigraph"


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    flags.add_argument("name", choices=["peers", "oxigraph", "lint"])
    flags.add_argument("--work", type=Path, default=ROOT / "data", help="keeps the peers between runs")
    options = flags.parse_args()
    if options.name == "lint":
        cargo(options.work, "clippy", "--", "-D", "warnings")
    else:
        print({"peers": peers, "oxigraph": oxigraph}[options.name](options.work).resolve())


if __name__ == "__main__":
    main()
