"""Puts measured tables into the docs."""

import argparse
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def make_parser(description):
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def hardware():
    """The processor with its vector instructions, as a virtual machine gives several generations one name."""
    from torch.backends.cpu import get_cpu_capability

    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", info)
    processor = name[1] if name else platform.processor()
    return f"{processor} with {get_cpu_capability()}, {os.cpu_count()} cores, torch {version('torch')}"


def markdown(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def replace_table(page, name, header, rows, machine):
    """Rewrite what stands between `<!-- name -->` and `<!-- /name -->` on a page."""
    path, start, end = DOCS / page, f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = path.read_text(encoding="utf-8").partition(start)
    table = f"{start}\n{markdown(header, rows)}\n\nMeasured on {machine}.\n{end}"
    path.write_text(before + table + rest.partition(end)[2], encoding="utf-8")
