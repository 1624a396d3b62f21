import ast

import pytest

from tests.helpers import ROOT

PACKAGE = ROOT / "tokwm_jax"
MAY_IMPORT = {
    "core": set(),
    "runtime": {"core"},
    "nets": {"core"},
    "method": {"core", "runtime", "nets"},
    "diagnostics": {"core", "runtime", "nets", "method"},
    "viewer": {"core", "runtime", "method"},
    "envs": {"core", "runtime"},
    "baselines": {"core", "runtime"},
    "protocol": {"core", "runtime"},
    "analysis": {"core", "runtime"},
}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_layers_import_one_way(layer):
    imported = set()
    for path in (PACKAGE / layer).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {prefix + alias.name for alias in node.names}
    layers = {name.split(".")[1] for name in imported if name.startswith("tokwm_jax.")}
    assert layers and layers <= MAY_IMPORT[layer] | {layer}


def test_one_file_names_pmap():
    assert [path.name for path in PACKAGE.rglob("*.py") if "pmap" in path.read_text()] == ["devices.py"]
