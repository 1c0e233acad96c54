"""Recipes are overlays on the default settings. Switching to one keeps the user's edits."""

import io
import itertools
from collections.abc import MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from pipeline.config.load import read_yaml, validate_options, validate_params
from pipeline.errors import UserError
from pipeline.storage import layout
from pipeline.storage.files import Json, flatten_keys, write_text
from pipeline.workspace.schema import Params

_RECIPES_DIRECTORY = Path("recipes")
# These define the data, so a recipe replaces them entirely instead of merging keys.
_DATA_SECTIONS = ("languages", "downloads", "corpora")


@dataclass(frozen=True)
class RecipeChange:
    """The result of `use_recipe`, in dotted keys. `backup` is set if anything was `replaced`."""

    changed: list[str]
    kept: Json  # the user's edits that are preserved
    replaced: list[str]  # the user's edits that the recipe overrides
    backup: Path | None


def read_recipe_summaries() -> dict[str, str]:
    """Return the first line of each recipe's file, by recipe name."""
    return {
        path.stem: path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
        for path in sorted(_RECIPES_DIRECTORY.glob("*.yaml"))
    }


def use_recipe(name: str) -> RecipeChange:
    """Rewrite params.yaml for the recipe `name`, keeping the user's compatible edits."""
    current, defaults = _flatten_settings(read_yaml()), get_default_settings()
    recipes = {
        recipe_name: _flatten_settings(read_yaml(_RECIPES_DIRECTORY / f"{recipe_name}.yaml"))
        for recipe_name in read_recipe_summaries()
    }
    if name not in recipes:
        raise UserError(f"There is no recipe `{name}`. Choose from: {', '.join(recipes)}.")

    def find_edits(recipe: Json) -> Json:
        unedited = defaults | recipe
        return {
            key: value for key, value in (defaults | current).items() if unedited.get(key) != value
        }

    # params.yaml does not record its recipe, so assume the one that implies the fewest edits.
    edits = min(
        map(find_edits, recipes.values()),
        key=lambda candidate: ("corpora" in candidate, len(candidate)),
    )
    settings = (
        defaults | {section: current.get(section) for section in _DATA_SECTIONS} | recipes[name]
    )
    kept = {key: value for key, value in edits.items() if key not in recipes[name]}
    if not _is_valid(settings | kept):  # keep only the edits that are valid with this recipe
        compatible: Json = {}
        for key, value in kept.items():
            compatible |= {key: value} if _is_valid(settings | compatible | {key: value}) else {}
        kept = compatible
    settings |= kept
    replaced = [key for key, value in edits.items() if settings.get(key) != value]
    changed = [key for key in settings if settings[key] != (defaults | current).get(key)]
    old_text = layout.PARAMS.read_text(encoding="utf-8")
    new_text = rewrite_params(old_text, {key: settings[key] for key in changed})
    # Reports any invalid setting that the recipe does not replace.
    validate_params(Params, YAML(typ="safe").load(new_text))
    if new_text.count("#") < old_text.count("#"):
        replaced.append("comments")
    backup = _create_backup() if replaced else None
    # Written atomically, so that a full disk cannot truncate the user's settings.
    write_text(temporary_path := Path(f".{layout.PARAMS}.draft"), new_text)
    temporary_path.replace(layout.PARAMS.resolve())
    return RecipeChange(changed, kept, replaced, backup)


def _is_valid(keys: Json) -> bool:
    try:
        validate_options(Params, _unflatten_keys(keys))
    except UserError:
        return False
    return True


def render_default_params(root: Path) -> str:
    """Return the text of the params.yaml under `root`, with every edit reverted."""
    path = root / layout.PARAMS
    starter = _flatten_settings(read_yaml(root / _RECIPES_DIRECTORY / "starter.yaml"))
    current = _flatten_settings(read_yaml(path))
    changes = {
        key: value
        for key, value in (get_default_settings() | starter).items()
        if key not in current or current[key] != value
    }
    text = path.read_text(encoding="utf-8")
    return rewrite_params(text, changes) if changes else text


def _flatten_settings(document: Json) -> Json:
    """Return the settings in `document` by dotted key, with each data section as one value."""
    data = {name: document[name] for name in _DATA_SECTIONS if name in document}
    return data | flatten_keys(
        {key: value for key, value in document.items() if key not in data and value is not None}
    )


def get_default_settings() -> Json:
    """Return the default of every setting outside the data sections, by dotted key."""
    sections = {
        name: field.annotation
        for name, field in Params.model_fields.items()
        if name not in _DATA_SECTIONS
    }
    return flatten_keys(
        {name: section().model_dump() for name, section in sections.items() if section}
    )


def _unflatten_keys(keys: Json) -> Json:
    tree: Json = {}
    for key, value in keys.items():
        parent, leaf = _get_or_create_parent(tree, key)
        parent[leaf] = value
    return tree


def _get_or_create_parent(tree: Any, key: str) -> tuple[MutableMapping[str, Any], str]:
    *path, leaf = key.split(".")
    for name in path:
        if not isinstance(tree.get(name), MutableMapping):
            tree[name] = {}
        tree = tree[name]
    return tree, leaf


def _create_backup() -> Path:
    paths = (Path(f"{layout.PARAMS}.{index}.bak") for index in itertools.count(1))
    backup = next(path for path in paths if not path.exists())
    backup.write_bytes(layout.PARAMS.read_bytes())
    return backup


def rewrite_params(text: str, changes: Json) -> str:
    """Return the params.yaml `text` with the dotted keys of `changes` set, and comments kept."""
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 4096, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None),
        lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null"),
    )
    document = yaml.load(text)
    for key, value in changes.items():
        parent, leaf = _get_or_create_parent(document, key)
        parent[leaf] = _apply_flow_style(value)
    output = io.StringIO()
    yaml.dump(document, output)
    return output.getvalue()


def _apply_flow_style(value: object) -> object:
    """Mark the short lists in `value` to be written on one line, as in params.yaml."""
    if isinstance(value, dict):
        return {key: _apply_flow_style(item) for key, item in value.items()}
    if isinstance(value, list) and len(str(value)) < 120:
        value = CommentedSeq(value)
        value.fa.set_flow_style()
    return value
