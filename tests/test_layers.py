"""Imports go down the list of packages, never up."""

import ast
from pathlib import Path

import pytest

import hf_pairs

SOURCE = Path(hf_pairs.__file__).parent
LAYERS = [
    ["__init__", "__main__", "cli", "commands"],
    ["training"],
    ["evaluation"],
    ["matching"],
    ["inference"],
    ["publishing", "reports", "metrics"],
    ["models"],
    ["formats"],
    ["batching"],
    ["data"],
    ["defaults", "errors", "__version__"],
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
MODULES = sorted(path.relative_to(SOURCE) for path in SOURCE.rglob("*.py"))


def imported(module):
    for node in ast.walk(ast.parse((SOURCE / module).read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def room(module):
    return module.parts[0].removesuffix(".py")


def test_imports_go_down():
    upwards = [
        (str(module), name)
        for module in MODULES
        for name in imported(module)
        if name.startswith("hf_pairs.") and DEPTH.get(name.split(".")[1], 0) < DEPTH[room(module)]
    ]
    assert upwards == []


@pytest.mark.parametrize(("name", "libraries"), [("data", {"torch", "transformers"}), ("matching", {"datasets"})])
def test_a_package_does_without_a_library(name, libraries):
    used = {path.partition(".")[0] for module in MODULES if room(module) == name for path in imported(module)}
    assert used and not used & libraries
