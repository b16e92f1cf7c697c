#!/usr/bin/env python3
"""Weakens each atomic ordering and removes each fence in turn, and lists what no loom model catches.

It works on a copy of the tree, under target/weakened. Every site there is rewritten to consult an
environment variable, so one build serves for all mutants.

A survivor needs a comment above its statement, which names what the mutant loses:

    // loom cannot see this Release: <why it is needed all the same>.

The exit status is 1 if a survivor has no such comment, or if a model catches a mutant that has one.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "target" / "weakened"
SOURCES = Path("executor/src")
VARIABLE = "DUNLIN_WEAKEN"
# A mutant with a comment meets only the models that take less than this, unless --thorough is given.
QUICK_SECONDS = 0.25

SITE = re.compile(r"\bfence\((?:Ordering::)?(?P<fence>\w+)\)|\b(?:Ordering::)?(?P<access>Acquire|Release|AcqRel|SeqCst)\b")
# What an ordering can become, and what it loses by that.
WEAKER = {
    "Acquire": {"Relaxed": "Acquire"},
    "Release": {"Relaxed": "Release"},
    "AcqRel": {"Release": "Acquire", "Acquire": "Release"},
    "SeqCst": {"AcqRel": "SeqCst"},
}

SWITCHBOARD = """
#[allow(dead_code)]
mod weakened {
    use std::sync::LazyLock;
    use std::sync::atomic::Ordering::{self, *};

    static MUTANT: LazyLock<Option<(usize, Ordering)>> = LazyLock::new(|| {
        let setting = std::env::var("%s").ok()?;
        let (site, name) = setting.split_once(' ').unwrap();
        let named = |ordering: &Ordering| format!("{ordering:?}") == name;
        let ordering = [Relaxed, Acquire, Release, AcqRel].into_iter().find(named);
        Some((site.parse().unwrap(), ordering.unwrap()))
    });

    pub(crate) fn access(site: usize, written: Ordering) -> Ordering {
        MUTANT.filter(|mutant| mutant.0 == site).map_or(written, |mutant| mutant.1)
    }

    pub(crate) fn fence(site: usize, written: Ordering) {
        match access(site, written) {
            Relaxed => {}
            ordering => crate::sync::atomic::fence(ordering),
        }
    }
}
""" % VARIABLE


@dataclass(frozen=True)
class Mutant:
    site: int
    path: Path
    line: int
    ordering: str
    change: str
    is_explained: bool

    def __str__(self) -> str:
        return f"{self.path.relative_to(SOURCES)}:{self.line} {self.change}"


@dataclass(frozen=True)
class Model:
    binary: str
    name: str

    def passes(self, mutant: Mutant | None, timeout: float | None) -> bool:
        setting = {VARIABLE: f"{mutant.site} {mutant.ordering}"} if mutant else {}
        command = [self.binary, "--exact", self.name]
        try:
            run = subprocess.run(command, env=os.environ | setting, capture_output=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            # A weaker ordering means more executions to explore. That is no verdict.
            return True
        return run.returncode == 0


def comment_above(lines: list[str], index: int) -> str:
    """The comment that stands directly before the statement which contains line `index`."""
    while index > 0 and not re.search(r"^\s*//|[;{}]$", lines[index - 1]):
        index -= 1
    start = index
    while start > 0 and lines[start - 1].lstrip().startswith("//"):
        start -= 1
    return " ".join(line.strip(" /") for line in lines[start:index])


def instrument(path: Path, text: str, mutants: list[Mutant]) -> str:
    """Makes each site in `text` switchable, and adds its mutants to `mutants`."""
    lines = text.splitlines()
    # Blanks comments and imports, and keeps every offset.
    code = re.sub(r"//.*|(?m:^\s*use [^;]*;)", lambda found: " " * len(found[0]), text)
    pieces, copied = [], 0
    for found in SITE.finditer(code):
        site, index = len(mutants), text.count("\n", 0, found.start())
        written = found[found.lastgroup or 0]
        changes = [(weaker, lost, f"{written} -> {weaker}") for weaker, lost in WEAKER[written].items()]
        if found["fence"]:
            changes = [change for change in changes if change[0] != "Relaxed"]
            changes.append(("Relaxed", "fence", "fence removed"))
        excused = re.search(r"loom cannot see this ([^:]*):", comment_above(lines, index))
        for weaker, lost, change in changes:
            is_explained = excused is not None and lost in excused[1]
            mutants.append(Mutant(site, path, index + 1, weaker, change, is_explained))
        switch = f"crate::weakened::{found.lastgroup}({site}, std::sync::atomic::Ordering::{written})"
        pieces += [text[copied : found.start()], switch]
        copied = found.end()
    return "".join(pieces) + text[copied:]


def copy_tree() -> list[Mutant]:
    tree = WORK / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns("target", ".git"))
    mutants: list[Mutant] = []
    for file in sorted((tree / SOURCES).rglob("*.rs")):
        text = file.read_text()
        if "atomic" in text:
            file.write_text(instrument(file.relative_to(tree), text, mutants))
    root_module = tree / SOURCES / "lib.rs"
    root_module.write_text("#![allow(unused_imports)]\n" + root_module.read_text() + SWITCHBOARD)
    return mutants


def build() -> Iterator[Model]:
    command = "cargo test --release --no-run --package dunlin-loom-tests --message-format json-render-diagnostics"
    settings = {"RUSTFLAGS": "--cfg dunlin_loom", "CARGO_TARGET_DIR": str(WORK / "build")}
    built = subprocess.run(
        command.split(), cwd=WORK / "tree", env=os.environ | settings, stdout=subprocess.PIPE, check=True
    )
    for message in map(json.loads, built.stdout.splitlines()):
        if binary := message.get("executable"):
            listing = subprocess.check_output([binary, "--list"], text=True)
            yield from (Model(binary, name) for name in re.findall(r"(?m)^(\S+): test$", listing))


def measure(model: Model) -> float:
    """The CPU time of a model on the code as it is written, where it must pass."""
    before = os.times()
    if not model.passes(None, None):
        sys.exit(f"{model.name} fails with nothing weakened")
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def first_to_catch(mutant: Mutant, costs: dict[Model, float]) -> Model | None:
    def promise(model: Model) -> tuple[bool, float]:
        return not model.name.startswith(f"{mutant.path.stem}::"), costs[model]

    catchers = (model for model in sorted(costs, key=promise) if not model.passes(mutant, 30 + 50 * costs[model]))
    return next(catchers, None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the mutants to try, such as ring.rs")
    parser.add_argument("--models", default="", help="a pattern for the models to run")
    parser.add_argument("--thorough", action="store_true", help="run every model on explained survivors too")
    options = parser.parse_args()

    mutants = [mutant for mutant in copy_tree() if re.search(options.only, str(mutant))]
    if not mutants:
        sys.exit(f"no mutant matches {options.only!r}")
    costs = {model: measure(model) for model in build() if re.search(options.models, model.name)}
    quick = {model: cost for model, cost in costs.items() if options.thorough or cost < QUICK_SECONDS}

    caught = faults = 0
    for mutant in mutants:
        catcher = first_to_catch(mutant, quick if mutant.is_explained else costs)
        if catcher:
            verdict = f"caught by {catcher.name}" + (", SO ITS COMMENT IS WRONG" if mutant.is_explained else "")
        else:
            verdict = "survives, as its comment says" if mutant.is_explained else "SURVIVES"
        print(f"{mutant!s:48} {verdict}", flush=True)
        caught += catcher is not None
        faults += (catcher is not None) == mutant.is_explained
    print(f"{len(mutants)} mutants: {caught} caught, {len(mutants) - caught} survive, {faults} to attend to")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
