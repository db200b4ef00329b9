"""The manual's scores cover the packaged configs."""

import json
import runpy

from helpers import CHECKOUT

from lit_rl.cli.configs import packaged

ROWS = runpy.run_path(CHECKOUT / "benchmarks/rows.py")["ROWS"]
UNSCORED = ("sb3/", "pong/rainbow")


def test_every_config_has_a_row():
    of_tasks = [name for name in packaged() if "/" in name]  # the others are overlays
    assert set(ROWS) == {name for name in of_tasks if not name.startswith(UNSCORED)}


def test_every_row_has_its_scores():
    for config, row in ROWS.items():
        runs = json.loads((CHECKOUT / "benchmarks/results" / f"{config.replace('/', '-')}.json").read_text())
        assert {measure.label for measure in row.measures} <= set(runs["0"]["scores"]), config
