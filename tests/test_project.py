import ast
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import get_args

import pytest

from semlink.semantic.card import PartName, bundled_models, open_model
from semlink.testbed import load_experiment
from semlink.testbed.settings_file import load
from semlink.testbed.training import Training

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "phy": set(),
    "semantic": {"phy"},
    "captures": {"phy"},
    "scheduler": set(),
    "testbed": {"phy", "semantic", "captures", "scheduler"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_packages_import_only_those_below_them(package):
    names = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names |= {prefix + alias.name for alias in node.names}
    used = {name.split(".")[1] for name in names if name.startswith("semlink.")}
    assert package in used <= MAY_IMPORT[package] | {package}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.toml")), ids=lambda path: path.name)
def test_examples_are_valid(path):
    if "out" in re.findall(r"^\w+", path.read_text(), re.MULTILINE):
        assert any(getattr(load(Training, path), part) for part in get_args(PartName))
    else:
        assert load_experiment(path).scheme


def test_a_wheel_from_the_sdist_holds_every_file_within_the_budget(tmp_path):
    source = tmp_path / "source"
    for package in (*MAY_IMPORT, "examples"):
        shutil.copytree(
            ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    files = [path for path in source.rglob("*") if path.is_file()]
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if name.startswith("semlink/")}
    assert packed == {f"semlink/{path.relative_to(source).as_posix()}" for path in files}
    assert sum(path.stat().st_size for path in files) < 50e6


@pytest.mark.parametrize("name", bundled_models())
def test_a_bundled_model_was_trained_as_its_example_says(name):
    training, card = load(Training, ROOT / f"examples/train-{name}.toml"), open_model(name).card
    for part in get_args(PartName):
        table = getattr(training, part)
        if table and not (part == "encoder" and table.model):
            stated, used = table.model_dump(mode="json"), getattr(card, part).recipe
            if used.get("small_views") and not used["small_views"]["until"]:
                used["small_views"] = None
            assert {key: used.get(key, value) for key, value in stated.items()} == stated
