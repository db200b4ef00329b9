"""The manual's scores cover the packaged configs."""

import runpy

from helpers import CHECKOUT

from lit_rl.cli.configs import packaged

UNSCORED = ("sb3/", "pong/rainbow")


def test_every_config_has_a_row():
    rows = runpy.run_path(CHECKOUT / "benchmarks/rows.py")["ROWS"]
    of_tasks = [name for name in packaged() if "/" in name]  # the others are overlays
    assert set(rows) == {name for name in of_tasks if not name.startswith(UNSCORED)}
