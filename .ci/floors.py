"""Print each dependency in pyproject.toml, pinned to the oldest release that it allows."""

import argparse
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--without", nargs="+", default=[], help="packages to leave out")
left_out = parser.parse_args().without

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in map(Requirement, project["dependencies"]):
    (floor,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
    if requirement.name not in left_out:
        print(f"{requirement.name}=={floor}")
