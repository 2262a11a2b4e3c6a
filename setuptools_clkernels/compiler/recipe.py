"""A recipe is a checksum of what shapes a binary, besides its program's key and its target's identity."""

import json

from ..plan.programs import Program
from ..runtime.checksums import checksum
from ..runtime.identity import NVIDIA, POCL
from ..runtime.manifest import Target
from ..runtime.matching import TARGET
from ..settings.config import Config

RECIPE_FORMAT = 1  # raise it when the same recipe would give another binary


def recipe(program: Program, target: Target, config: Config) -> str:
    ingredients: object = None
    if target.identity["driver"] == POCL:
        ingredients = [sorted(program.launches), program.jit and TARGET not in target.identity]
    elif target.identity["driver"] == NVIDIA:
        ingredients = config.cubin
    return checksum(json.dumps([RECIPE_FORMAT, ingredients]).encode())[:12]
