"""`make test-gpu` runs on a machine's own Python, with only pytest and the run-time requirements."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import CHECKOUT

pytestmark = pytest.mark.skipif(shutil.which("make") is None, reason="needs make")


def recipe():
    command = ["make", "--dry-run", "--always-make", "test-gpu", f"PYTHON={sys.executable}"]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True).stdout


def imported_by(path):
    """The packages that loading the file imports."""
    names = []
    for statement in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            names.append(statement.module)
    return {name.partition(".")[0] for name in names}


def test_it_takes_the_given_python_and_installs_nothing():
    assert f"{sys.executable} -P -m pytest" in recipe()
    assert not re.search(r"pip install|-m venv", recipe())


def test_its_files_import_no_optional_package():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    required = {re.match(r"[\w-]+", requirement)[0] for requirement in project["dependencies"]}
    known = {*required, *sys.stdlib_module_names, "yaml", "lit_rl", "pytest", "_pytest"}
    waiting = [CHECKOUT / name for name in re.findall(r"tests/\S+\.py", recipe())]
    assert Path("tests/backend/test_devices.py") in [path.relative_to(CHECKOUT) for path in waiting]
    while waiting:
        path = waiting.pop()
        for name in imported_by(path) - known:
            own = [*CHECKOUT.glob(f"tests/{name}.py"), *CHECKOUT.glob(f"tests/{name}/*.py")]
            assert own, f"{path} imports {name}"
            known.add(name)
            waiting += own
