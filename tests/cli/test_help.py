"""Every option says what it does."""

import inspect

import lit_rl

NO_OPTIONS = ("Batch", "Transition", "Trajectory", "Rollout", "RolloutNeeds", "RunData", "MetricsFile")


def test_every_option_has_a_line_of_help():
    exports = [getattr(home, name) for home in (lit_rl, lit_rl.callbacks, lit_rl.networks) for name in home.__all__]
    for cls in {base for export in exports if isinstance(export, type) for base in export.__mro__}:
        if cls.__module__.startswith("lit_rl.") and "__init__" in vars(cls) and cls.__name__ not in NO_OPTIONS:
            text = f"{cls.__doc__}{cls.__init__.__doc__}"
            options = set(inspect.signature(cls.__init__).parameters) - {"self", "kwargs"}
            assert {name for name in options if f" {name}: " not in text} == set(), cls
