"""`lit-rl record`."""

import re
from pathlib import Path

from lit_rl.cli.saved_policy import count, make_parser, open_run, played_sentence
from lit_rl.errors import ConfigError, check_number, import_extra
from lit_rl.runs.layout import short_name


def run(argv: list[str]) -> None:
    parser = make_parser("record", "Write a policy's episodes, with their masks, as a Minari data set.")
    parser.add_argument("--episodes", type=count, default=100, help="how many (default: 100)")
    parser.add_argument("--epsilon", type=float, default=0.0, help="the share of random actions (default: 0)")
    place = parser.add_mutually_exclusive_group()
    place.add_argument(
        "--out", type=Path, help="a new folder (default: datasets/<run>, or datasets/<run>-<checkpoint>)"
    )
    place.add_argument("--id", help="store it among Minari's local data sets, under an id such as cartpole/mine-v0")
    options = parser.parse_args(argv)
    epsilon = check_number("epsilon", options.epsilon, "[0, 1]")
    if options.id and not re.fullmatch(r"([\w-]+/)*[\w-]+-v\d+", options.id):
        raise ConfigError(f"A Minari id looks like cartpole/mine-v0; got {options.id}.")
    evaluator = open_run(options.runs[0], options)

    from lit_rl.data.datasets.recording import SometimesRandom, record

    folder = options.out or Path("datasets", short_name(Path(options.runs[0]).expanduser()))
    if options.id:
        folder = import_extra("minari", "Recording", "datasets").storage.get_dataset_path(options.id)
    name = options.id or re.sub(r"[^\w-]", "-", folder.name) + "-v0"
    numbered = evaluator.episodes._replace(policy=SometimesRandom(evaluator.episodes.policy, epsilon, options.seed))
    with evaluator.open(min(options.episodes, 1)) as envs:  # one copy, and 0 episodes are refused
        episodes, cut = record(numbered, envs, options.episodes, folder, name, evaluator.task.make_env.gymnasium_spec())
        played = played_sentence(evaluator.describe(envs), cut)
    steps = sum(episode.length for episode in episodes)
    mean = sum(episode.score for episode in episodes) / len(episodes)
    print(played)
    print(f"Recorded {len(episodes):,} episodes, {steps:,} steps, mean return {mean:.2f}: {options.id or folder}")
