"""Options of an environment's factory, and keyword arguments, that change no episode. This needs no torch."""

HARMLESS_OPTIONS = ("native", "hardware", "info_keys")
HARMLESS_KWARGS = ("render_mode", "device", "num_envs", "disable_env_checker")
