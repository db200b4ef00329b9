"""Reading YAML as people write it."""

import codecs
import contextlib
import re
from pathlib import Path
from typing import Any

import yaml

from lit_rl.errors import COUNT_FIX, GROUPED_FORM, ConfigError
from lit_rl.runs.config_text import ConfigDumper

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1_000_000, 20_000, 20
EXPONENT_FORM = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d{1,3}$")
WHOLE_FORM, DECIMAL_FORM = re.compile(r"[-+]?\d[\d_]*$"), re.compile(r"[-+]?(\d+\.\d*|\.\d+)$")
COUNT_NAME = re.compile(
    r"^(total_iters|total_steps|steps_per_epoch|epochs|step_size(_up|_down)?|T_max|T_0)$"
)  # in torch's schedules, which check no types
SECTIONS = ("model", "data", "evaluation", "checkpoint", "trainer")
# Text, and the arguments of classes that are not ours, where quotes may be meant.
AS_WRITTEN = {"run_dir", "init_from", "env", "dataset", "opponent", "opponents", "monitor"}
AS_WRITTEN |= {"observation_keys", "success_key", "forked_from", "critic_keys", "info_keys", "groups", "frozen_groups"}
AS_WRITTEN |= {"env_kwargs", "wrappers", "encoder", "callbacks", "logger", "plugins", "strategy", "profiler"}
KEEP_FLOATS = ("optimizer", "lr_scheduler", "trainer")  # to these 1.0 and 1 may differ


def number(text: str) -> int | float:
    """`1e6` as an int, which options of either numeric type accept, and `1e-3` as a float."""
    value = float(text.replace("_", ""))
    return int(value) if value.is_integer() else value


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is given twice; keep one", problem_mark=key.start_mark
                    )
                seen.add(key.value)
                if COUNT_NAME.search(key.value) and value.tag.endswith("float") and GROUPED_FORM.match(value.value):
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is {value.value}. {COUNT_FIX}", problem_mark=key.start_mark
                    )
        return super().construct_mapping(node, deep)


def _integer(loader: _Loader, node: Any) -> int | str:
    """YAML 1.1 would read `040` as octal, and `12:30` as 750."""
    if ":" in node.value:
        return str(node.value)
    return int(node.value.replace("_", "")) if WHOLE_FORM.match(node.value) else loader.construct_yaml_int(node)


def _decimal(loader: _Loader, node: Any) -> float | str:
    if ":" in node.value:
        return str(node.value)
    return _MaybeThousands(node.value) if GROUPED_FORM.match(node.value) else loader.construct_yaml_float(node)


class _MaybeThousands(float):
    """Such as `20.000`, which must not pass for the count 20."""


ConfigDumper.add_representer(_MaybeThousands, lambda dumper, value: dumper.represent_float(float(value)))
_Loader.add_constructor("tag:yaml.org,2002:float", _decimal)
_Loader.add_implicit_resolver("!exponent", EXPONENT_FORM, list("-+.0123456789"))
_Loader.add_constructor("!exponent", lambda _, node: number(node.value))
_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"])
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_config(path: Path, section: str | None = None) -> dict[str, Any]:
    """With a `section`, such as `data`, the file holds only that."""
    config = read_mapping(path, "keys such as `model:` and `data:`")
    return tidied_config({section: config or None} if section else config)


def read_mapping(path: Path, content: str) -> dict[str, Any]:
    """`content` says what it should hold."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a config.")
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        config = _parse(text, path)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise ConfigError(f"{path} is neither UTF-8 nor UTF-16. Save it as UTF-8.") from error
    except RecursionError as error:
        raise ConfigError(f"{path} is nested more than {MAX_DEPTH} levels deep.") from error
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(problem) else ""
        raise ConfigError(f"{path}{f', line {mark.line + 1}' if mark else ''}: {problem}.{hint}") from error
    if not isinstance(config, dict | None):
        raise ConfigError(f"{path} must hold {content}.")
    return config or {}


def tidied_config(config: dict[str, Any]) -> dict[str, Any]:
    return _tidied({key: value for key, value in config.items() if value is not None or key not in SECTIONS})


def read_value(text: str, flag: str) -> Any:
    """What follows a flag, read as it would be in a config."""
    try:
        return _parse(text, flag)
    except (yaml.YAMLError, RecursionError) as error:
        if not text.startswith(("{", "[")):
            return text
        raise ConfigError(f"{flag}: {text} is not valid YAML ({getattr(error, 'problem', error)}).") from error


def as_in_a_file(text: str, flag: str) -> str:
    """A flag's value for the parser, whose YAML would read `040` as 32 and `1:10` as 70."""
    keys = flag.lstrip("-").split(".")
    if text.startswith(("[", "{")):
        with contextlib.suppress(yaml.YAMLError, RecursionError):  # the parser reports those
            return on_one_line(_parse(text, flag))
    if GROUPED_FORM.match(text) and COUNT_NAME.search(keys[-1]):
        raise ConfigError(f"{flag} is {text}. {COUNT_FIX}.")
    if keys[0] not in ("model", "data", "evaluation", "checkpoint") or AS_WRITTEN.intersection(keys):
        return text
    if re.fullmatch(r"\d+(:\d+)+", text):
        raise ConfigError(f"{flag} is {text}, which is no number.")
    return str(int(text)) if re.fullmatch(r"0\d+", text) else text


def as_yaml(config: dict[str, Any] | list[Any], **style: Any) -> str:
    return str(yaml.dump(config, Dumper=ConfigDumper, sort_keys=False, allow_unicode=True, **style))


def on_one_line(config: dict[str, Any] | list[Any]) -> str:
    return as_yaml(config, default_flow_style=True, width=2**30).strip()


def _tidied(value: Any, key: Any = None, as_counts: bool = True) -> Any:
    """Quoted numbers as numbers, `32.0` as a count, and a data set's path as the options that it stands for."""
    as_counts = as_counts and key not in KEEP_FLOATS
    if key in ("wrappers", "callbacks") and isinstance(value, list):
        return [_tidied(item) if _is_ours(item, key) else item for item in value]
    if key in AS_WRITTEN:
        return value
    if key == "demonstrations" and isinstance(value, str):
        return {"dataset": value}
    if isinstance(value, list):
        return [_tidied(item, as_counts=as_counts) for item in value]
    if isinstance(value, dict):
        return {
            name: _tidied(item, name, as_counts)
            for name, item in value.items()
            if item is not None or name not in ("init_args", "dataset")
        }
    if isinstance(value, str) and (WHOLE_FORM.match(value) or EXPONENT_FORM.match(value)):
        return number(value)
    if isinstance(value, _MaybeThousands) or (isinstance(value, str) and GROUPED_FORM.match(value)):
        return float(value)
    value = float(value) if isinstance(value, str) and DECIMAL_FORM.match(value) else value
    return int(value) if as_counts and isinstance(value, float) and value.is_integer() else value


def _is_ours(recipe: Any, key: str) -> bool:
    """A bare name is Lightning's among callbacks, and ours or Gymnasium's among wrappers."""
    path = str(recipe.get("class_path")) if isinstance(recipe, dict) else "."
    return path.startswith("lit_rl.") or (key == "wrappers" and "." not in path)


def _parse(text: str, path: Path | str) -> Any:
    loader = _Loader(text)
    root = loader.get_single_node()
    # Counted on the nodes, before any alias is expanded.
    waiting, count = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        count += 1
        if count > MAX_VALUES or depth > MAX_DEPTH:
            raise ConfigError(f"{path} expands to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
        if isinstance(node, yaml.CollectionNode):
            _refuse_thousands(node, text, path)
            waiting += [(child[1] if isinstance(child, tuple) else child, depth + 1) for child in node.value]
    return None if root is None else loader.construct_document(root)


def _refuse_thousands(collection: yaml.CollectionNode, text: str, path: Path | str) -> None:
    """In brackets or braces, the comma of `1,024` would part two numbers."""
    for node in (child[0] if isinstance(child, tuple) else child for child in collection.value):
        start = node.start_mark.index
        if collection.flow_style and re.match(r"\d,0\d\d(?![\d.])", text[max(start - 2, 0) : start + 4]):
            raise ConfigError(
                f"{path}, line {node.start_mark.line + 1}: the comma before {node.value} parts two numbers. Write a "
                "large number without it, as in 1024 or 1_024."
            )
