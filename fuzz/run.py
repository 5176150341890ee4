#!/usr/bin/env python3
"""Fuzzes the parsers, seeded from the project's own examples and tests.

    fuzz/run.py check                  only see that every target compiles; it needs libssl-dev
    fuzz/run.py SECONDS [TARGET...]    run each, or all, for so long; it needs cargo-fuzz

$FUZZ_OPTIONS go to cargo-fuzz: `--dev` builds sooner, and runs slower.
"""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CRATE = ROOT / "fuzz/.crate"
STORES = "tests/grid/formats/*/*.sql"

# Rust files give their strings, pages their code blocks, and other files themselves.
SEEDS: dict[str, list[str]] = {
    "batch_output": [
        "site-adapters/tests/cases/*/*.txt",
        "site-adapters/src/dialects/**/*.rs",
    ],
    "certificate": [],
    "envelope": ["identity/src/token/*.rs", "fuzz/seeds/token*"],
    "gram": ["schemas/src/gram/tests.rs"],
    "hosts": ["agent/src/nodes/spread.rs", "site-adapters/tests/cases/pbs/nodefile*"],
    "jobfile": [
        "examples/**/*.yaml",
        "examples/*.json",
        "docs/*.md",
        "schemas/src/*/tests.rs",
    ],
    "lists": ["identity/**/*.rs"],
    "manifest": ["fuzz/seeds/manifest*"],
    "messages": ["fuzz/seeds/messages.jsonl"],
    "pmi": ["agent/src/pmi/*.rs"],
    "rsl": ["schemas/src/rsl/tests.rs", "docs/rsl.md"],
    "script": ["scripts/src/tests.rs", "docs/scripts.md"],
    "table": ["examples/sweep/*.csv", "schemas/src/array/table.rs"],
    "templates": ["examples/adapters/*", "docs/batch-systems.md"],
    "values": ["schemas/src/**/*.rs", "api/src/url.rs", "api/src/addresses.rs"],
    "workloads": [
        "simulator/tests/replays.rs",
        "simulator/examples/*",
        "fuzz/seeds/flow*",
    ],
}


def unescape(literal: str) -> str:
    known = {"n": "\n", "r": "\r", "t": "\t"}
    joined = re.sub(r"\\\n\s*", "", literal)
    return re.sub(r"\\(.)", lambda match: known.get(match[1], match[1]), joined)


def decode(part: str) -> str:
    return base64.urlsafe_b64decode(part + "==").decode(errors="replace")


def texts(path: Path) -> list[str]:
    text = path.read_text(errors="replace")
    if path.suffix == ".md":
        return re.findall(r"```\w+\n(.*?)```", text, re.DOTALL)
    if path.suffix == ".jsonl":
        return text.splitlines()
    if path.suffix != ".rs":
        return [text]
    found = re.findall(r"""'\\?"'|r#"(.*?)"#|"((?:[^"\\]|\\.)*)\"""", text, re.DOTALL)
    return [raw or unescape(plain) for raw, plain in found]


def stored_envelopes() -> Iterator[list[list[str]]]:
    """Each as its sheets, and each of those as its decoded parts."""
    for dump in ROOT.glob(STORES):
        for envelope in re.findall(r"'(eyJ[\w.~-]+)'", dump.read_text()):
            yield [
                [decode(part) for part in sheet.split(".")]
                for sheet in envelope.split("~")
            ]


def attribute_certificates() -> list[bytes]:
    """One by itself, and one in a proxy, if the VOMS project's tool is installed."""
    if not shutil.which("voms-proxy-fake"):
        return []
    script = """
        umask 077
        openssl req -x509 -newkey rsa:2048 -nodes -subj /O=VO/CN=Ann -keyout key -out cert
        fake="voms-proxy-fake -rfc -cert cert -key key -hostcert cert -hostkey key -certdir .
              -uri voms.example.org:15000 -voms cms -fqan /cms/Role=production"
        $fake -out proxy; $fake -separate attributes; cat proxy attributes"""
    with tempfile.TemporaryDirectory() as directory:
        made = subprocess.run(
            ["sh", "-c", script],
            cwd=directory,
            capture_output=True,
            text=True,
            check=False,
        )
    return [
        base64.b64decode(it)
        for it in re.findall(r"CERTIFICATE-----\n([^-]+)-", made.stdout)
    ]


def seeds(target: str) -> Iterator[str | bytes]:
    yield from (
        text
        for glob in SEEDS[target]
        for path in ROOT.glob(glob)
        for text in texts(path)
    )
    for sheets in stored_envelopes():
        header, payload, _ = sheets[0]
        if target == "envelope":
            yield "~".join("\n".join(parts) for parts in sheets)
        elif target == "messages":
            yield payload
        elif target == "certificate":
            yield from map(base64.b64decode, json.loads(header)["x5c"])
    if target == "certificate":
        yield from attribute_certificates()


def fuzz(target: str, seconds: int) -> int:
    corpus = CRATE / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in seeds(target):
        data = seed.encode() if isinstance(seed, str) else seed
        (corpus / hashlib.sha256(data).hexdigest()).write_bytes(data)
    words = [f"-dict={path}" for path in ROOT.glob(f"fuzz/{target}.dict")]
    options = [
        "--fuzz-dir",
        str(CRATE),
        "--sanitizer",
        "none",
        *os.getenv("FUZZ_OPTIONS", "").split(),
    ]
    limits = [
        f"-max_total_time={seconds}",
        "-timeout=20",
        "-max_len=8192",
        "-rss_limit_mb=1024",
    ]
    return subprocess.call(
        ["cargo", "fuzz", "run", *options, target, "--", *limits, *words]
    )


def main(what: str, *targets: str) -> int | str:
    os.chdir(ROOT)
    # Building OpenSSL once more would take longer than all the rest.
    os.environ["OPENSSL_NO_VENDOR"] = "1"
    assert set(SEEDS) == {path.stem for path in ROOT.glob("fuzz/fuzz_targets/*.rs")}
    # The fuzzers get the very versions that the product has.
    shutil.copy("Cargo.lock", CRATE)
    if what == "check":
        return subprocess.call(
            ["cargo", "check", "--manifest-path", CRATE / "Cargo.toml"]
        )
    failed = [target for target in targets or SEEDS if fuzz(target, int(what)) != 0]
    return f"these found something: {' '.join(failed)}" if failed else 0


sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
