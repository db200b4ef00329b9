"""`lit-rl tune`."""

import argparse
import functools
from pathlib import Path
from typing import Any

import lit_rl
from lit_rl.cli.compare import add_metric
from lit_rl.cli.config_files import read_mapping
from lit_rl.cli.saved_policy import count
from lit_rl.errors import ConfigError, check_count, import_extra
from lit_rl.runs.options.recipes import import_class
from lit_rl.sweeps.flags import check_common, make_parser


def run(argv: list[str]) -> None:
    parser = make_parser("tune", "Search for good options with Optuna. Several machines can share one --out.")
    parser.add_argument(
        "--space", type=Path, help="a YAML file of options and their values (default: the agent's usual ones)"
    )
    parser.add_argument("--trials", type=count, default=40, help="how many in all, over all machines (default: 40)")
    parser.add_argument("--top", type=count, default=3, help="how many of the best run again at the end (default: 3)")
    parser.add_argument("--seeds", type=count, default=3, help="the fresh seeds of each of those (default: 3)")
    add_metric(parser)
    parser.add_argument("--minimize", action="store_true", help="lower scores are better")
    options, flags = parser.parse_known_args(argv)
    check_common(options, flags)
    check_count("--trials", options.trials)
    check_count("--top", options.top)
    given = options.space and read_mapping(options.space, "options with their values, such as `model.n_step: [1, 3]`")
    import_extra("optuna", "lit-rl tune", "tune")

    from lit_rl.runs.trust import opening_runs

    with opening_runs(trusted=options.trusted):
        _search(options, flags, given)


def _search(options: argparse.Namespace, flags: list[str], given: dict[str, Any] | None) -> None:
    from lit_rl.analysis.settings import options_in
    from lit_rl.cli import fit
    from lit_rl.sweeps.default_spaces import default_space
    from lit_rl.sweeps.inputs import InputFinder, check_inputs, store_inputs
    from lit_rl.sweeps.kept_defaults import earlier_defaults_in, left_to_default
    from lit_rl.sweeps.search import Search
    from lit_rl.sweeps.search_space import as_texts, corners, describe, numbers_taken, parameters_in, read_space
    from lit_rl.sweeps.settings import ConfigCache, as_flags
    from lit_rl.sweeps.study import Study, stored_config
    from lit_rl.sweeps.workers import LocalWorkers

    cache = ConfigCache()
    config = cache.config_of(flags, {})
    stored = stored_config(options.out)
    if stored is not None:
        kept = left_to_default(earlier_defaults_in(stored, config), config, flags)
        flags = [*flags, *as_flags(kept)]
        if kept:
            config = cache.config_of(flags, {})
    base = options_in(config)
    is_evaluated = base["evaluation.episodes"] != "0" and ("data.env" in base or "evaluation.env" in base)
    if options.metric.startswith("eval/") and not is_evaluated:
        raise ConfigError(f"Trials are scored by {options.metric}, which needs data.env and evaluation.episodes.")
    if given is None:
        given = default_space(import_class(base["model.class_path"], lit_rl.Agent, "model", "lit_rl"), base, flags)
    parameters = parameters_in(options.space, given, options.metric, minimize=options.minimize)
    space = read_space(parameters, functools.partial(numbers_taken, flags, config))
    # Only keys and types are checked: a range may end at a value that its option just excludes.
    configs = [config, *(fit.config_of([*flags, *as_flags(as_texts(corner))]) for corner in corners(space))]
    inputs = InputFinder()
    used = [one for corner in configs for one in inputs.named_by(corner)]
    study = Study(options.out, space, config, options.metric, minimize=options.minimize)
    with study.lock():
        if study.trials():
            check_inputs(options.out, used)
        store_inputs(options.out, used)
    search = Search(
        out=options.out,
        flags=flags,
        study=study,
        workers=LocalWorkers(options.jobs, map(options_in, configs)),
        configs=cache,
        inputs=inputs,
        metric=options.metric,
        minimize=options.minimize,
    )
    print(f"Searching over\n{describe(study.space)}", flush=True)
    if not search.run_trials(options.trials):
        print("Another process has the last trials, and will finish the search.")
        return
    with study.lock("finals"):
        search.run_finals(options.top, options.seeds)
