import ast
import graphlib
import tomllib

import pytest

from tests.helpers import ROOT
from tokwm_jax.analysis import published

PACKAGE = ROOT / "tokwm_jax"
BASE = {"core", "runtime"}
MAY_IMPORT = {
    "core": set(),
    "runtime": {"core"},
    "nets": {"core"},
    "envs": BASE,
    "baselines": BASE,
    "protocol": BASE,
    "analysis": BASE,
    "tokenizers": BASE | {"nets"},
    "stored": BASE | {"nets", "tokenizers"},
    "models": BASE | {"nets", "tokenizers"},
    "method": BASE | {"nets", "tokenizers", "models"},
    "diagnostics": BASE | {"nets", "tokenizers", "models", "method"},
    "viewer": BASE | {"method"},
}
MAY_IMPORT["runs"] = set(MAY_IMPORT)
MAY_IMPORT |= dict.fromkeys(("cli", "api", "rl", "lora"), frozenset(MAY_IMPORT))
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
    if not path.name.startswith("__")
}


def imported_by(module):
    """Those inside functions, and those for types alone, count too."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
    return {name for name in MODULES if f"tokwm_jax.{name}" in names}


def test_layers_import_one_way():
    for module in MODULES:
        layer = module.split(".")[0]
        allowed = MAY_IMPORT[layer] | {layer, "stored"}  # whoever reads what was stored may migrate it
        assert {name.split(".")[0] for name in imported_by(module)} <= allowed, module


def test_no_import_goes_in_a_circle():
    order = list(graphlib.TopologicalSorter({name: imported_by(name) for name in MODULES}).static_order())
    assert order.index("core.errors") < order.index("runs.config") < order.index("api")


@pytest.mark.parametrize("family", ["paper", "grid", "objects", "tracks"])
def test_only_its_own_layer_imports_a_family(family):
    users = [name for name in MODULES if any(x.startswith(f"models.{family}.") for x in imported_by(name))]
    assert users and all(name.startswith("models.") for name in users)


def test_the_wheel_holds_every_folder_and_published_study():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in PACKAGE.rglob("*.py")}
    assert set(wheel["packages"]) == folders | {"tokwm_jax.results"}
    assert wheel["package-data"]["tokwm_jax.results"] == [f"{study}/*/*/*" for study in published.STUDIES]
