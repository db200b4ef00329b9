"""The manual's code runs as it is written, and what it takes from the code is current."""

import io
import re
import runpy
import shlex
from pathlib import Path

import pytest
from helpers import CHECKOUT, succeed

import lit_rl

TUTORIALS = CHECKOUT / "docs/tutorials"
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run_python(page, changes=()):
    code = "\n".join(blocks(page, "python"))
    for old, new in changes:
        assert old in code
        code = code.replace(old, new)
    Path("page.py").write_text(code, encoding="utf-8")
    return runpy.run_path("page.py")


def outline(text):
    return re.sub(r"\s+", " ", re.sub(r"\d[\d,.]*", " 0 ", text)).strip()


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.exhaustive)], ids=["cut short", "whole"])
class TestTutorials:
    """Cut short, each must print what its page shows, up to the numbers. Whole, it must also learn."""

    @pytest.fixture(autouse=True)
    def importable(self, monkeypatch):
        monkeypatch.syspath_prepend(CHECKOUT / "examples")
        monkeypatch.setenv("MPLBACKEND", "agg")

    def check(self, page, printed):
        for line in "".join(blocks(page, "text")).splitlines():
            assert outline(line) in outline(printed)
        assert Path(f"{page.stem}.png").exists()

    def test_the_first_agent(self, whole, capsys):
        printed, page = "", TUTORIALS / "first-agent.md"
        for _, *arguments in map(shlex.split, "".join(blocks(page, "bash")).splitlines()):
            printed += succeed(*arguments, *["--data.total_steps=1016"] * (arguments[0] == "fit" and not whole))
        names = run_python(page)
        self.check(page, printed + capsys.readouterr().out)
        assert not whole or names["steps"] == 500

    def test_your_own_environment(self, whole, capsys):
        names = run_python(
            page := TUTORIALS / "own-environment.md", [] if whole else [("30_000", "1_100"), ("=200", "=2")]
        )
        self.check(page, capsys.readouterr().out)
        assert not whole or (
            names["orders"][0] >= 4 and not names["orders"][4:].any() and names["scores"].return_mean > 115
        )

    def test_your_own_game(self, whole, capsys, monkeypatch):
        page = TUTORIALS / "own-game.md"
        names = run_python(page, [] if whole else [("100_000", "2_000"), ("=1000", "=4")])
        assert outline(blocks(page, "text")[0]) in outline(capsys.readouterr().out)
        assert not whole or names["scores"].win_rate > 0.7

        Path("race.py").write_text(blocks(page, "python")[0], encoding="utf-8")
        monkeypatch.syspath_prepend(Path.cwd())
        monkeypatch.setattr("sys.stdin", io.StringIO("from 0\nquit\n"))
        printed = ""
        for _, *arguments in map(shlex.split, blocks(page, "bash")[0].splitlines()):
            shorter = {"fit": ["--data.total_steps=1100"], "arena": ["--deals=3"]}
            printed += succeed(*arguments, *([] if whole else shorter.get(arguments[0], [])))
        assert "Elo" in printed and "Seat 1 plays from 0." in printed

    def test_a_robot(self, whole, capsys):
        short = [("1_000", "5"), ("20_000", "240"), ("updates=500", "updates=5"), ("episodes=200", "episodes=2")]
        names = run_python(page := TUTORIALS / "robot.md", [] if whole else short)
        self.check(page, capsys.readouterr().out)
        assert not whole or names["cloned"] < 0.9 < names["practised"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page.parent != TUTORIALS], ids=lambda page: page.name
)
def test_the_python_of_a_page_runs(page):
    names = run_python(page)
    assert any(isinstance(value, lit_rl.Agent) for value in names.values())
    if page == PAGES[0]:
        assert names["action"] in (0, 1) and names["agent"].trainer.callback_metrics["eval/return_mean"] > 100
    if page.name == "own-agent.md":
        assert lit_rl.evaluate(names["a2c"], episodes=10).return_mean > 100


def test_the_python_of_the_readme_runs_when_it_is_cut_short():
    assert run_python(PAGES[0], [("20_000", "1_100")])["action"] in (0, 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_and_config_names_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!http)([^)#]+)", text))
    for name in re.findall(r"--config ([\w/-]+)(?![\w./-])", text):
        assert succeed("configs", name)


def test_the_defaults_and_the_reference_are_those_of_the_code():
    pages = dict(runpy.run_path(str(CHECKOUT / "docs/generate.py"))["generated_pages"]())
    stale = [path.name for path, text in pages.items() if path.read_text(encoding="utf-8") != text]
    assert len(pages) > 10 and stale == [], "run python docs/generate.py"
