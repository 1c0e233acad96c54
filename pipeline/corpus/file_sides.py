"""Infer from their paths the language of each file, and which files are aligned."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from pipeline.corpus.formats.base import ReadOptions
from pipeline.corpus.input_files import InputFile, note_skipped
from pipeline.corpus.language_tags import (
    check_single_variety,
    find_side,
    parse_label,
    select_best_labels,
)
from pipeline.errors import UserError
from pipeline.storage.notes import add_note

_ROLES = {"src": 0, "source": 0, "tgt": 1, "trg": 1, "target": 1, "ref": 1, "reference": 1}
# Words that may follow the side's label in a name. `manual_fr.pdf` is not a side of a corpus.
_QUALIFIER = re.compile(r"\d+|[a-z]|txt|train|dev|devtest|val|valid|test|tok|raw|clean|bpe|spm")
_WORD = re.compile(r"\d+|[^\W\d_]+")
_LANGUAGE_PAIR = re.compile(r"(?<![^\W\d_])(?=([a-z]{2,3})[-_]([a-z]{2,3})(?![^\W\d_]))")
_TAG_IN_NAME = re.compile(r"[^\W\d_]+([-_@]([A-Za-z]{2,9}|419)){0,2}")
_TEXT_SUFFIXES = ("", ".txt")
_MARKUP_SUFFIXES = (".sgm", ".sgml", ".xml")


class Side(NamedTuple):
    side_index: int | None  # 0 for the source, 1 for the target, None for another language
    label: str | None  # of the language, unless only a role such as `ref` is given
    group_key: tuple[str, ...]  # the rest of the path


def parse_file_name(name: str, tags: tuple[str, str]) -> Side:
    """Parse the language or role at the end of `name`: `x.en`, `x_pt_BR.txt` or `ref1.txt`."""
    # `en-fr` names the pair, and neither side.
    for pair in _LANGUAGE_PAIR.finditer(name):
        if {find_side(pair[1], tags), find_side(pair[2], tags)} == {0, 1}:
            name = f"{name[: pair.start()]}.{name[pair.end(2) :]}"
            break
    words, role_index = list(_WORD.finditer(name)), None
    for end in range(len(words), 0, -1):
        word = words[end - 1][0].lower()
        is_qualifier = word in _ROLES or (_QUALIFIER.fullmatch(word) and word != "419")
        if is_qualifier and find_side(word, tags) is None:
            role_index = _ROLES.get(word) if role_index is None else role_index
            continue
        for start in range(max(0, end - 3), end):
            label = name[words[start].start() : words[end - 1].end()]
            if _TAG_IN_NAME.fullmatch(label) and parse_label(label, tags):
                index = find_side(label, tags)
                # In `to_fr.txt`, `fr` is a language and not a region.
                if index is not None or word != words[end - 1][0] or find_side(word, tags) is None:
                    return Side(index, label, _create_key(words[:start] + words[end:]))
        break
    return Side(role_index, None, _create_key(words))


def _create_key(words: Sequence[re.Match[str]]) -> tuple[str, ...]:
    texts = (word[0].lower() for word in words)
    return tuple(text for text in texts if text not in _ROLES and text != "txt")


def find_name_side(file: InputFile, tags: tuple[str, str]) -> Side:
    """Return the side that the name of `file` gives, with its directory in `group_key`."""
    path = file.unpacked_name
    side = parse_file_name(path.stem if file.suffix in _MARKUP_SUFFIXES else path.name, tags)
    return side._replace(group_key=(str(path.parent), *side.group_key))


def find_directory_sides(
    files: Sequence[InputFile], tags: tuple[str, str]
) -> dict[InputFile, Side]:
    """Text files that have one path under directories for both sides, such as `en` and `fr`."""
    groups = defaultdict[tuple[str, ...], dict[InputFile, Side]](dict)
    for file in files:
        if file.suffix in _TEXT_SUFFIXES:
            parts = file.unpacked_name.parts
            for depth, part in enumerate(parts[:-1]):
                key = (*parts[:depth], "", *parts[depth + 1 :])
                if part.lower() in _ROLES:
                    groups[key][file] = Side(_ROLES[part.lower()], None, key)
                elif parse_label(part, tags):
                    groups[key][file] = Side(find_side(part, tags), part, key)
    complete_groups = (
        group for group in groups.values() if {0, 1} <= {side.side_index for side in group.values()}
    )
    return {file: side for group in complete_groups for file, side in group.items()}


def find_name_sides(files: Sequence[InputFile], tags: tuple[str, str]) -> dict[InputFile, Side]:
    """The files whose name, or failing that whose directory, gives a language or a role."""
    sides = {file: find_name_side(file, tags) for file in files}
    indices_by_directory = defaultdict[str, set[int]](set)
    for side in sides.values():
        if side.side_index is not None:
            indices_by_directory[side.group_key[0]].add(side.side_index)
    for file, side in sides.items():
        directory = file.unpacked_name.parent
        index = find_side(directory.name, tags)
        if index is None or not indices_by_directory[str(directory)] <= {index}:
            continue
        # The directory contains one side: en/train.en is aligned with fr/train.fr.
        side = side._replace(group_key=(str(directory.parent), *side.group_key[1:]))
        if side.side_index is None and not side.label and file.suffix in _TEXT_SUFFIXES:
            side = side._replace(side_index=index, label=directory.name)
        sides[file] = side
    return {file: side for file, side in sides.items() if side.side_index is not None or side.label}


def group_sides(sides: dict[InputFile, Side], options: ReadOptions) -> list[list[InputFile]]:
    """Each source file, followed by its target file or, in a held-out set, its references."""
    source_keys = {side.group_key for side in sides.values() if side.side_index == 0}
    candidates = defaultdict[tuple[str, ...], list[InputFile]](list)
    for file, side in sides.items():
        key = (
            side.group_key
            if side.side_index == 0
            else _find_source_key(side.group_key, source_keys)
        )
        candidates[key].append(file)
    groups, skipped_names = [], []
    for files in candidates.values():
        sources, targets = (_select_files(files, sides, index, options) for index in (0, 1))
        is_held_out = options.corpus.use in ("valid", "test")
        if len(sources) == 1 and (len(targets) == 1 or (targets and is_held_out)):
            groups.append(sources + targets)
            skipped_names += [file.name for file in files if file not in groups[-1]]
            if len(targets) > 1:
                names = ", ".join(target.name for target in targets)
                add_note(f"{sources[0].name} has the references {names}.")
        elif not (sources and targets) and any(sides[file].side_index is None for file in files):
            skipped_names += [file.name for file in files]
        else:
            example = f"x.{options.languages.source} and x.{options.languages.target}"
            raise UserError(
                f"{(sources + targets)[-1].name} has no unique counterpart in the other language. "
                f"Give the two files matching names, as in {example}, or remove it from the corpus."
            )
    note_skipped("named for another language, or aligned with such a file", skipped_names)
    return groups


def _find_source_key(key: tuple[str, ...], source_keys: set[tuple[str, ...]]) -> tuple[str, ...]:
    """A reference's name may add one number or letter to its source's, as in `ref2` or `ref.B`."""
    shorter_keys = (
        key[:index] + key[index + 1 :]
        for index in reversed(range(1, len(key)))
        if re.fullmatch(r"\d{1,3}|\w", key[index])
    )
    return next((other for other in (key, *shorter_keys) if other in source_keys), key)


def _select_files(
    files: Sequence[InputFile], sides: dict[InputFile, Side], side_index: int, options: ReadOptions
) -> list[InputFile]:
    files = [file for file in files if sides[file].side_index == side_index]
    labels = [sides[file].label or options.tags[side_index] for file in files]
    best_indices = select_best_labels(labels, options.tags, side_index)
    for best_index in best_indices:
        location = str(files[best_index].unpacked_name.parent)
        check_single_variety(location, [labels[best_indices[0]], labels[best_index]], options.tags)
        options.register_label(files[best_index].name, labels[best_index], side_index)
    return [files[best_index] for best_index in best_indices]


def remove_language(path: PurePosixPath, label: str, tags: tuple[str, str]) -> tuple[str, ...]:
    """Return a key that is equal for all language versions of `path`, whose language is `label`."""

    def is_same_language(other_label: str | None) -> bool:
        stated, other = parse_label(label, tags), parse_label(other_label or "", tags)
        return bool(stated and other and stated.language == other.language)

    side = parse_file_name(path.stem, tags)
    stem_key = side.group_key if is_same_language(side.label) else (path.stem.lower(),)
    directories = [part for part in path.parent.parts if not is_same_language(part.split(".")[0])]
    return (*directories, "".join(_WORD.findall("".join(stem_key))), path.suffix)


def find_other_language_versions(
    files: Sequence[InputFile], tags: tuple[str, str]
) -> list[InputFile]:
    """Return the `files` that are versions of another in a language that is not in `tags`.

    Examples are `en-de.tsv` beside `en-fr.tsv`, and `pt_PT/x.txt` beside `pt_BR/x.txt`.
    """
    other_files = []
    for versions in group_language_versions(files, tags):
        selected = {
            file: labels
            for file, labels in versions.items()
            if all(find_side(label, tags) is not None for label in labels)
        }
        for side in (0, 1):
            labels = [label for file_labels in selected.values() for label in file_labels]
            best_labels = [labels[index] for index in select_best_labels(labels, tags, side)]
            check_single_variety(str(next(iter(versions)).unpacked_name.parent), best_labels, tags)
            rejected = {label for label in labels if find_side(label, tags) == side} - set(
                best_labels
            )
            selected = {
                file: selected[file] for file in selected if rejected.isdisjoint(selected[file])
            }
        if selected:
            other_files += [file for file in versions if file not in selected]
    return other_files


def group_language_versions(
    files: Sequence[InputFile], tags: tuple[str, str]
) -> Iterator[dict[InputFile, list[str]]]:
    """Files whose paths differ only in language labels, each with the labels that differ."""
    groups = defaultdict[tuple[str, ...], dict[InputFile, list[str]]](dict)
    for file in files:
        path = file.unpacked_name
        # A sheet's name, such as `ui.de`, has no file suffix.
        parts = path.parts if parse_label(file.suffix[1:], tags) else path.with_suffix("").parts
        tokens = [token for part in parts for token in _tokenize_name(part, tags)]
        key = tuple("" if is_label else token for token, is_label in tokens)
        groups[key][file] = [token for token, is_label in tokens if is_label]
    for group in groups.values():
        shared_labels = set.intersection(*map(set, group.values()))
        yield {
            file: [label for label in labels if label not in shared_labels]
            for file, labels in group.items()
        }


def _tokenize_name(name: str, tags: tuple[str, str]) -> Iterator[tuple[str, bool]]:
    """Each word of `name` and whether it is a language label, which includes its subtags."""
    if name.endswith(")") and (stated := parse_label(name, tags)) and any(stated[1:]):
        yield name, True  # such as `Portuguese (Brazil)`
        return
    words, index = list(_WORD.finditer(name)), 0
    while index < len(words):
        first = words[index]
        token, index = first[0], index + 1
        is_label = not _QUALIFIER.fullmatch(token) and bool(parse_label(token, tags))
        side = find_side(token, tags) if is_label else None
        has_configured_subtag = side is not None and not tags[side].isalpha()
        for word in words[index : index + 2] if is_label else ():
            label = name[first.start() : word.end()]
            # `en-de` is a pair of languages, and `pt_BR` is one.
            is_subtag = find_side(word[0], tags) in (None, side) and (
                has_configured_subtag
                or not parse_label(word[0], tags)
                or (first[0].islower() and not word[0].islower())
            )
            tag = is_subtag and _TAG_IN_NAME.fullmatch(label) and parse_label(label, tags)
            if not (tag and (tag.script or tag.region) and not tag.variant):
                break
            token, index = label, index + 1
        yield token, is_label
