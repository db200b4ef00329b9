"""Imports point one way, and every option says what it does."""

import ast
import graphlib
import inspect
from pathlib import Path

import lit_rl

CHECKOUT = Path(__file__).parents[1]
NO_OPTIONS = ("Batch", "Transition", "Sequences", "Rollout", "RunData", "MetricsFile")


def imports():
    """What each of our modules imports of ours, also inside functions."""
    graph = {}
    for path in (*CHECKOUT.glob("lit_rl/**/*.py"), *CHECKOUT.glob("callbacks/*.py")):
        parts = path.relative_to(CHECKOUT).with_suffix("").parts
        name = ".".join(["lit_rl", *(part for part in parts if part not in ("lit_rl", "__init__"))])
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        graph[name] = {n.module for n in nodes if isinstance(n, ast.ImportFrom) and n.module.startswith("lit_rl.")}
    return graph


def test_no_modules_and_no_packages_import_in_a_circle():
    modules, packages = imports(), {}
    for name, used in modules.items():
        own = name.partition(".")[2].partition(".")[0]
        packages.setdefault(own, set()).update({other.split(".")[1] for other in used} - {own})
    for graph in (modules, packages):
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(graph)
    assert "agents" not in packages["data"] | packages["callbacks"] | packages["envs"]


def test_every_option_has_a_line_of_help():
    exports = [getattr(home, name) for home in (lit_rl, lit_rl.callbacks) for name in home.__all__]
    for cls in {base for export in exports if isinstance(export, type) for base in export.__mro__}:
        if cls.__module__.startswith("lit_rl.") and "__init__" in vars(cls) and cls.__name__ not in NO_OPTIONS:
            text = f"{cls.__doc__}{cls.__init__.__doc__}"
            options = set(inspect.signature(cls.__init__).parameters) - {"self", "kwargs"}
            assert {name for name in options if f" {name}: " not in text} == set(), cls
