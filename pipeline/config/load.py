"""Read and validate sections of params.yaml, with errors that name the line and key."""

import difflib
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML

from pipeline.config.yaml_file import read_yaml as read_yaml
from pipeline.errors import UserError
from pipeline.escaping import redact_urls
from pipeline.storage import layout

KeyPath = tuple[str | int, ...]
_MAX_ERRORS_SHOWN = 10


def load_section[T](schema: type[T], name: str) -> T:
    """Return the section `name` of params.yaml, validated as `schema`."""
    return validate_params(schema, read_yaml().get(name), (name,))


def validate_params[T](schema: type[T], values: object, prefix: KeyPath = ()) -> T:
    """Validate `values` as `schema`. `prefix` is their key path in params.yaml, for errors."""
    try:
        return TypeAdapter(schema).validate_python(values)
    except ValidationError as error:
        errors = islice(_format_errors(error, schema, values, prefix), _MAX_ERRORS_SHOWN)
        lines = (f"{_find_location(keys)}: {message}" for keys, message in errors)
        raise UserError("\n".join(lines)) from error


def validate_options[T](schema: type[T], values: object) -> T:
    """Validate `values` from a command line or from Python as `schema`. Errors name no file."""
    try:
        return TypeAdapter(schema).validate_python(values)
    except ValidationError as error:
        raise UserError(
            "\n".join(message for _, message in _format_errors(error, schema, values, ()))
        ) from error


def _format_errors(
    error: ValidationError, schema: object, values: object, prefix: KeyPath
) -> Iterator[tuple[KeyPath, str]]:
    # A value of a union type fails once for each alternative: join those into one line.
    errors_by_key: dict[KeyPath, list[ErrorDetails]] = {}
    for details in error.errors():
        errors_by_key.setdefault(_get_key_path(details, values), []).append(details)
    for keys, errors in errors_by_key.items():
        name = ".".join(map(str, prefix + keys))
        problem = _describe_errors(errors, _list_known_keys(schema, keys[:-1]))
        yield prefix + keys, f"{name}: {problem}" if name else problem


def _get_key_path(error: ErrorDetails, values: Any) -> KeyPath:
    """Return the error's location, without pydantic's names for a union's alternatives."""
    keys: list[str | int] = []
    for key in error["loc"]:
        if isinstance(values, Mapping) and key in values:
            keys.append(key)
            values = values[key]
        elif error["type"] == "missing":
            keys.append(key)
    return tuple(keys)


def _describe_errors(errors: Sequence[ErrorDetails], known_keys: Sequence[str]) -> str:
    first_error = errors[0]
    match first_error["type"]:
        case "extra_forbidden":
            unknown_key = str(first_error["loc"][-1]).lower()
            close_matches = difflib.get_close_matches(unknown_key, known_keys, n=1)
            hint = (
                f"Did you mean `{close_matches[0]}`?"
                if close_matches
                else f"Known keys: {', '.join(known_keys)}."
            )
            return f"unknown key. {hint}"
        case "missing":
            return "is missing. Add it."
        case "value_error":
            return str(first_error["ctx"]["error"])
    type_descriptions = {
        "bool_type": "true or false",
        "list_type": "a list in [brackets]",
        "dict_type": "a mapping of keys ({} for none)",
        "model_type": "a mapping of keys",
    }
    expected = dict.fromkeys(
        type_descriptions.get(error["type"], error["msg"].removeprefix("Input should be "))
        for error in errors
    )
    value = reprlib.Repr(maxlevel=2, maxstring=2000).repr(first_error["input"])
    return f"got {redact_urls(value):.200}; expected {' or '.join(expected)}."


def _list_known_keys(schema: Any, keys: KeyPath) -> list[str]:
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        if not keys:
            return list(schema.model_fields)
        return _list_known_keys(schema.model_fields[str(keys[0])].annotation, keys[1:])
    if keys and get_args(schema):  # a mapping with user-defined keys
        return _list_known_keys(get_args(schema)[-1], keys[1:])
    return []


def _find_location(keys: KeyPath) -> str:
    """Return params.yaml:LINE for the deepest of `keys` that the file contains."""
    location = str(layout.PARAMS)
    node = YAML().load(layout.PARAMS) if layout.PARAMS.is_file() else None
    for key in keys:
        if not isinstance(node, Mapping) or key not in (node.lc.data or {}):  # type: ignore[attr-defined]
            break
        location = f"{layout.PARAMS}:{node.lc.key(key)[0] + 1}"  # type: ignore[attr-defined]
        node = node[key]
    return location
