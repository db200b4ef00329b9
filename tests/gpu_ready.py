"""Says at once what this Python lacks for `make test-gpu`."""

import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path


def missing_packages():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    missing = []
    for requirement in [*project["dependencies"], "pytest"]:
        try:
            importlib.metadata.version(re.match(r"[\w-]+", requirement)[0])
        except importlib.metadata.PackageNotFoundError:
            missing.append(requirement)
    return missing


if __name__ == "__main__":
    if missing := missing_packages():
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}. Install them, or run `make test-gpu PYTHON=...`.")
    import torch

    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device.")
