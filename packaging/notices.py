#!/usr/bin/env python3
"""Prints Downbeat's licence, and the notices of every library that is linked into its binary."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOTICE = re.compile(r"(licen[cs]e|unlicense|copying|copyright|notice)", re.IGNORECASE)
# To cargo it is only a tool of the build, but it brings OpenSSL's own source.
OPENSSL = "openssl-src"


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, text=True)


def libraries() -> list[dict[str, Any]]:
    tree = cargo("tree", "-p", "downbeat", "-e", "normal,no-proc-macro", "--prefix", "none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = cargo("metadata", "--format-version", "1", "--filter-platform", "host-tuple")
    return [
        it
        for it in json.loads(metadata)["packages"]
        if it["source"] and ((it["name"], "v" + it["version"]) in linked or it["name"] == OPENSSL)
    ]


def notices(library: dict[str, Any]) -> list[str]:
    directory = Path(library["manifest_path"]).parent
    if library["name"] == OPENSSL:
        return [(directory / "openssl/LICENSE.txt").read_text()]
    named = [it for it in sorted(directory.iterdir()) if NOTICE.match(it.name)]
    files = [file for it in named for file in (sorted(it.iterdir()) if it.is_dir() else [it])]
    return [it.read_text() for it in files] or [stated_terms(library)]


def stated_terms(library: dict[str, Any]) -> str:
    """For a library that is published without its licence file."""
    authors = ", ".join(library["authors"]) or "its authors"
    terms = f"Under the standard terms of {library['license']}, as given elsewhere in this file."
    return f"Copyright {authors}; see {library['repository']}\n{terms}"


def main() -> None:
    holders = defaultdict(list)
    for library in libraries():
        for text in notices(library):
            holders[text.strip()].append(f"{library['name']} {library['version']}")
    print((ROOT / "LICENSE").read_text())
    print("The binary includes the libraries below; SQLite, which is in the public domain;")
    print("and Rust's standard library, whose notices are in copyright-rust.html.")
    for text, names in holders.items():
        print("", "=" * 80, *names, "-" * 80, text, sep="\n")


if __name__ == "__main__":
    main()
