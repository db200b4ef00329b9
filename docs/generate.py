"""Writes what the manual takes from the code: the tables of defaults, and the lists of the reference.

python docs/generate.py
"""

import inspect
import re
from pathlib import Path

import lit_rl
from lit_rl.cli.help import options_of
from lit_rl.runs.options.recipes import Part

DOCS = Path(__file__).parent
DEFAULTS = re.compile(r"(<!-- defaults: ([\w ]+?)(?: beside ([\w ]+))? -->\n).*?(<!-- /defaults -->)", re.DOTALL)
METHODS = {  # the public ones; no other class has any that a user calls
    "Agent": (
        *(
            "predict",
            "forward",
            "action_probabilities",
            "group",
            "init_from",
            "make_networks",
            "act",
            "advance",
            "initial_state",
            "loss",
        ),
        *("phases", "lr_scales", "make_exploration", "features", "with_critic_obs", "width_for_critic", "fit_errors"),
        *("greedy_values", "follow_progress", "reward_scale", "reward_unit"),
    ),
    "OffPolicyAgent": ("target_features",),
    "OnPolicyAgent": ("prepare_rollout", "make_policy"),
    "QAgent": ("q_values", "return_distribution"),
    "PQN": ("q_values",),
    "Game": (
        *("new_state", "movers", "legal_moves", "chances", "children", "observations", "returns"),
        *("afterstates", "move_name", "render"),
    ),
    "ActionScale": ("to_unit", "from_unit", "clip_unit"),
}


def defaults_table(names, parents):
    """The options of some classes, without those that they have just as the `parents` do."""
    known = {option for parent in parents for option in options_of(getattr(lit_rl, parent))}
    rows = {}
    for name in names:
        for option in options_of(getattr(lit_rl, name)):
            if option not in known:
                rows.setdefault(option, []).append(name)
    table = [["Option", "Of", "Default", "Meaning"]]
    for (option, default, meaning), owners in rows.items():
        shown_default = f"`{default}`" if default else "needed"
        table.append([f"`{option}`", ", ".join(owners), shown_default, meaning.replace("|", r"\|")])
    if len(names) == 1:
        table = [[option, default, meaning] for option, _, default, meaning in table]
    table.insert(1, ["---"] * len(table[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in table)


def reference_pages():
    exports = {name: getattr(lit_rl, name) for name in sorted(lit_rl.__all__, key=str.lower)}
    exports = {name: value for name, value in exports.items() if inspect.isclass(value) or inspect.isfunction(value)}

    def of_kind(*bases):
        return [name for name, value in exports.items() if inspect.isclass(value) and issubclass(value, bases)]

    agents = [*of_kind(lit_rl.Agent), "load", "evaluate", "Scores", "estimate_return", "export"]
    data = [name for name in exports if name.endswith("DataModule")] + ["Transition", "Trajectory", "Rollout"]
    data += ["Demonstrations", "Hindsight", "UniformSampler", "PrioritizedSampler", "MetricsFile"]
    parts = [name for name in of_kind(Part) if name not in data]
    parts += [name for name in exports if name not in (*agents, *data, *parts)]
    pages = {"agents": ("Agents", lit_rl, agents), "data": ("Data", lit_rl, data)}
    pages["parts"] = ("Parts, helpers and errors", lit_rl, parts)
    for home in (lit_rl.callbacks, lit_rl.envs, lit_rl.networks, lit_rl.functional):
        pages[home.__name__.rpartition(".")[2]] = (home.__name__, home, home.__all__)
    for page, (title, home, names) in pages.items():
        entries = []
        for name in names:
            members = f"members: [{', '.join(METHODS[name])}]" if name in METHODS else "members: false"
            inherited = f", inherited_members: [{', '.join(METHODS[name])}]" if name == "Agent" else ""
            entries.append(f"::: {home.__name__}.{name}\n    options: {{{members}{inherited}}}")
        note = "`make docs` fills this page from the docstrings. In Python, `help` shows the same."
        yield DOCS / "reference" / f"{page}.md", "\n\n".join([f"# {title}", note, *entries]) + "\n"


def generated_pages():
    """Each page's path, and the text that it should have."""

    def table(found):
        return f"{found[1]}{defaults_table(found[2].split(), (found[3] or '').split())}\n{found[4]}"

    for path in sorted(DOCS.rglob("*.md")):
        if DEFAULTS.search(text := path.read_text(encoding="utf-8")):
            yield path, DEFAULTS.sub(table, text)
    yield from reference_pages()


if __name__ == "__main__":
    for path, text in generated_pages():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
