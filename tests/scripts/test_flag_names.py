"""Rules, features and aliases name flags by strings, so this checks every such string.

A string literal that has the form of a flag's name, and every --name in a message, must be a flag.
"""

import re

from harness import ROOT

NAME = r"[a-z][a-z0-9_-]*"
TABLE = ROOT / "features/flags/other_flags.inc"

# These are options of the commands and daemons, which a job's diagnostics also name.
COMMAND_OPTIONS = {"chat", "dtype", "help", "memory-per-rank", "root", "unset"}
# These literals look like names of flags, but are values, names of features or parts of messages.
OTHER_WORDS = {
    *("causal", "false", "general", "local", "true"),
    *("documents", "model"),
    *("all-linear", "experts", "mlp", "output", "router", "w1", "w2", "w3"),
    *("base-", "reference-", "iters", "parameter", "sample", "samples", "step", "token"),
    *("dxg", "gdrdrv", "infiniband", "nvidia"),
    *("expert", "layer", "memory", "modellink", "moe-", "rank", "that", "them"),
}


def declared_flags_and_choices():
    proto = (ROOT / "proto/ballast/v1/job.proto").read_text()
    flags = {name.replace("_", "-") for name in re.findall(r" (\w+) = \d+[ ;]", proto)}
    choices = re.findall(r'"(\w[\w-]*)"', " ".join(re.findall(r"choices: \[(.*?)\]", proto, re.S)))
    return flags, set(choices)


def table_entries():
    """Returns entries such as `name=inert`, `name:value` and `alias>target=value`."""
    lists = re.findall(r'\.(?:flags|settings) =\s*(R"\(.*?\)"|(?:"[^"]*"\s*)+)', read(TABLE), re.S)
    return re.sub(r'R"\(|\)"|"', " ", " ".join(lists)).split()


def read(path):
    return re.sub(r"^\s*(//|#include).*", "", path.read_text(), flags=re.M)


def test_every_name_in_a_rule_is_a_flag():
    declared, choices = declared_flags_and_choices()
    flags = declared | COMMAND_OPTIONS | {re.split("[=:>]", entry)[0] for entry in table_entries()}
    values = choices | OTHER_WORDS | {entry.partition(":")[2] for entry in table_entries()}
    sources = [
        path
        for folder in ("features", "preflight")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".cc", ".h", ".inc")
    ]
    assert sources
    unknown = []
    for path in sources:
        for literal in re.findall(r'"((?:[^"\\]|\\.)*)"', read(path)):
            names = re.findall(f"--({NAME})", literal)
            # Flags never have underscores in the code, so a literal with one is a value.
            if re.fullmatch("[a-z][a-z0-9-]*", literal) and literal not in values:
                names.append(literal)
            unknown += [(path.name, name) for name in names if name.replace("_", "-") not in flags]
    assert unknown == []


def test_every_alias_stands_for_declared_flags():
    declared, _ = declared_flags_and_choices()
    targets = {
        target.partition("=")[0]
        for entry in table_entries()
        if ">" in entry
        for target in entry.partition(">")[2].split(",")
    }
    assert targets
    assert targets <= declared
