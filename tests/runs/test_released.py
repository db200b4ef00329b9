"""Files of every released format open whole."""

import json
import shutil

import pytest
from fixtures.make_fixtures import answers
from helpers import CHECKOUT, metrics, succeed

import lit_rl

FIXTURES = CHECKOUT / "tests/fixtures"
FORMATS = sorted(FIXTURES.glob("format-*"))


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_each_family_s_checkpoint_gives_the_answers_that_it_gave(folder):
    for name, numbers in expected(folder).items():
        if name != "run":
            assert answers(lit_rl.load(folder / f"{name}.ckpt")) == pytest.approx(numbers, abs=1e-4), name


@pytest.mark.filterwarnings("error:.*(resum|replay)")
@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_run_resumes_to_where_it_did(folder):
    shutil.copytree(folder / "run", "run")
    succeed("fit", "--resume=run", "--data.total_steps=80", "--trainer.accelerator=cpu")
    assert [row["env_steps"] for row in metrics("run")] == [40, 80]
    assert answers(lit_rl.load("run")) == pytest.approx(expected(folder)["run"], abs=1e-3)
