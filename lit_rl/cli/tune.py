"""`lit-rl tune`."""

from pathlib import Path

import lit_rl
from lit_rl.cli.compare import add_metric
from lit_rl.cli.config_files import read_mapping
from lit_rl.cli.many.flags import check_common, make_parser
from lit_rl.cli.saved_policy import count
from lit_rl.core.errors import ConfigError, check_count, import_extra
from lit_rl.core.recipes import import_class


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
    trials, top = check_count("--trials", options.trials), check_count("--top", options.top)
    given = options.space and read_mapping(options.space, "options with their values, such as `model.n_step: [1, 3]`")
    import_extra("optuna", "lit-rl tune", "tune")

    from lit_rl.cli import fit
    from lit_rl.cli.many.search import Search
    from lit_rl.cli.many.search_space import as_flags, corners, default_space, read_space, whole_numbers
    from lit_rl.cli.many.study import Study
    from lit_rl.cli.many.workers import LocalWorkers
    from lit_rl.results.settings import options_in

    base = options_in(config := fit.config_of(flags))
    if options.metric.startswith("eval/") and (
        base["evaluation.episodes"] == "0" or not {"data.env", "evaluation.env"} & set(base)
    ):
        raise ConfigError(f"Trials are scored by {options.metric}, which needs data.env and evaluation.episodes.")
    agent = import_class(base["model.class_path"], lit_rl.Agent, "model", "lit_rl")
    space = read_space(default_space(agent, base, flags) if given is None else given, whole_numbers(agent, base))
    for corner in corners(space):
        fit.config_of([*flags, *as_flags(corner)])
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make {options.out}: {error.strerror}.") from error
    study = Study(options.out, space, config, options.metric, minimize=options.minimize)
    search = Search(options.out, flags, study, LocalWorkers(options.jobs), options.metric, options.minimize)
    print(f"Searching over {', '.join(space)}.", flush=True)
    if not search.run_trials(trials):
        print("Another process has the last trials, and will finish the search.")
        return
    with study.alone("finals"):
        search.run_finals(top, options.seeds)
