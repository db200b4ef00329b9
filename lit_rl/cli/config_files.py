"""Reading YAML as people write it."""

import itertools
import re
from pathlib import Path
from typing import Any

import yaml

from lit_rl.errors import GROUPED_FORM, ConfigError
from lit_rl.runs.config_text import ConfigDumper

MAX_BYTES = 1_000_000
MAX_VALUES = 20_000
MAX_DEPTH = 20
SECTIONS = ("model", "data", "evaluation", "checkpoint", "trainer")
CONFIG_KEYS = "keys such as `model:` and `data:`"
_EXPONENT_FORM = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d{1,3}$")
_WHOLE_FORM = re.compile(r"[-+]?\d[\d_]*$")


class MaybeThousands(float):
    """A number such as `20.000`, which must not pass for the count 20."""


class _Loader(yaml.SafeLoader):
    """YAML 1.1, but `1e6` is a number, `040` is forty, `None` is null, and times and dates are text."""

    def construct_whole(self, node: yaml.ScalarNode) -> int | str:
        if ":" in node.value:
            return str(node.value)
        if _WHOLE_FORM.match(node.value):
            return int(node.value.replace("_", ""))
        return self.construct_yaml_int(node)

    def construct_decimal(self, node: yaml.ScalarNode) -> float | str:
        if ":" in node.value:
            return str(node.value)
        if GROUPED_FORM.match(node.value):
            return MaybeThousands(node.value)
        return self.construct_yaml_float(node)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return str(node.value)

    def construct_exponent(self, node: yaml.ScalarNode) -> int | float:
        """`1e6` is an int, which options of either numeric type accept."""
        value = self.construct_yaml_float(node)
        return int(value) if value.is_integer() else value


_Loader.add_implicit_resolver("!exponent", _EXPONENT_FORM, list("-+.0123456789"))
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"])
_Loader.add_constructor("!exponent", _Loader.construct_exponent)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_whole)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_text)
ConfigDumper.add_representer(MaybeThousands, lambda dumper, value: dumper.represent_float(float(value)))


def read_config(path: Path) -> dict[str, Any]:
    """A config as it is written. Only `option_types` knows which of its quoted values are numbers."""
    return without_shorthands(read_mapping(path, CONFIG_KEYS))


def read_mapping(path: Path, content: str) -> dict[str, Any]:
    """Read a YAML file. `content` says what it should hold, for the error if that is no mapping."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a config.")
        mapping = _parse(path.read_bytes(), path)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except RecursionError as error:
        raise ConfigError(f"{path} is nested more than {MAX_DEPTH} levels deep.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise ConfigError(f"{path}{line}: {error.problem}.{hint}") from error
    except yaml.YAMLError as error:  # its bytes are no text
        raise ConfigError(f"{path} is neither UTF-8 nor UTF-16 text. Save it as UTF-8.") from error
    if not isinstance(mapping, dict | None):
        raise ConfigError(f"{path} must hold {content}.")
    return mapping or {}


def read_value(text: str, flag: str) -> Any:
    """What follows a flag, read as it would be in a config."""
    try:
        return _parse(text, flag)
    except (yaml.YAMLError, RecursionError) as error:
        if not text.startswith(("{", "[")):
            return text
        raise ConfigError(f"{flag}: {text} is not valid YAML ({getattr(error, 'problem', error)}).") from error


def without_shorthands(config: dict[str, Any]) -> dict[str, Any]:
    """The config without its empty sections, and with a path to demonstrations as the options that it stands for."""
    config = {key: value for key, value in config.items() if value is not None or key not in SECTIONS}
    if isinstance(config.get("data"), dict):
        data = {key: value for key, value in config["data"].items() if value is not None or key != "dataset"}
        if isinstance(data.get("demonstrations"), str):
            data["demonstrations"] = {"dataset": data["demonstrations"]}
        config["data"] = data
    return config


def as_yaml(config: object, **style: Any) -> str:
    return str(yaml.dump(config, Dumper=ConfigDumper, sort_keys=False, allow_unicode=True, **style))


def on_one_line(value: object) -> str:
    """Any value as YAML, as it may follow a flag."""
    return as_yaml([value], default_flow_style=True, width=2**30).strip()[1:-1]


def _parse(source: str | bytes, name: Path | str) -> Any:
    loader = _Loader(source)
    root = loader.get_single_node()
    if root is None:
        return None
    # The nodes are checked before anything is made of them, as aliases could expand without end.
    waiting = [(root, 0)]
    count = 0
    while waiting:
        node, depth = waiting.pop()
        count += 1
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise ConfigError(f"{name} expands to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            _refuse_thousands(list(itertools.chain(*node.value)))
            waiting += [(value, depth + 1) for _, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            _refuse_thousands(node.value)
            waiting += [(item, depth + 1) for item in node.value]
    return loader.construct_document(root)


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice; keep one", problem_mark=key.start_mark)
            seen.add(key.value)


def _refuse_thousands(neighbours: list[yaml.Node]) -> None:
    """In brackets or braces, the comma of `1,024` would part two numbers."""
    scalars = [node for node in neighbours if isinstance(node, yaml.ScalarNode) and node.style is None]
    for left, right in itertools.pairwise(scalars):
        are_close = left.end_mark.line == right.start_mark.line and left.end_mark.index + 1 == right.start_mark.index
        if are_close and left.value[-1:].isdigit() and re.match(r"0\d\d(?![\d.])", right.value):
            problem = f"the comma before {right.value} parts two numbers; write a large one as 1024 or 1_024"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=right.start_mark)
