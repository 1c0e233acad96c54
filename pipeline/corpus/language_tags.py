"""Compare the languages that files state with those in `languages`, scripts and regions included.

A label is a BCP 47 tag (`sr-Cyrl`), a POSIX locale (`de_DE.UTF-8`, `sr@latin`) or a name
(`Français`, `Portuguese (Brazil)`). langcodes parses tags, and Babel has the names.
"""

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

from babel import Locale, localedata

from pipeline.config.languages import get_base_language
from pipeline.errors import UserError

_CODE = re.compile(r"([a-z]{2,3})((?:[-_][a-z0-9]{1,8}){0,4})(?:\.utf-?8|\.iso[\w-]+)?(?:@(\w+))?")
_NAME = re.compile(r"(.+?)(?:\s*[(,]\s*|\s+-\s+)(.+?)\)?")
# POSIX modifiers, and the subtags with which .NET marks Chinese.
_SCRIPT_ALIASES = {
    "latin": "Latn",
    "latn": "Latn",
    "cyrillic": "Cyrl",
    "devanagari": "Deva",
    "chs": "Hans",
    "cht": "Hant",
}
_MAX_LABEL_CHARACTERS = 60


class Tag(NamedTuple):
    language: str
    script: str | None = None
    region: str | None = None
    variant: str | None = None


class Match(IntEnum):
    NONE = 0
    OTHER_DEFAULT_SCRIPT = 1  # no stated subtags conflict, as with `sr` and `sr-Latn`
    COMPATIBLE = 2
    EXACT = 3


@lru_cache(maxsize=4096)
def parse_tag(label: str) -> Tag | None:
    """Parse a BCP 47 tag or a POSIX locale. Return None if `label` is neither."""
    if not (match := _CODE.fullmatch(label.strip().lower())):
        return None
    language, subtags, modifier = get_base_language(match[1]), match[2], match[3]
    if not subtags and not modifier:
        return Tag(language)
    if script := _SCRIPT_ALIASES.get(subtags[1:]):
        return Tag(language, script)
    import langcodes

    try:
        # mBART writes `fr_XX` for no region, and Trados `es-INT`, `es-ES_tradnl` or `DE-DE-01`.
        parsed = langcodes.Language.get(
            "und" + re.sub(r"[-_](xx|em|int|tradnl|modern|0\d)$", "", subtags)
        )
    except ValueError:
        return None
    if parsed.extlangs or not parsed.is_valid():
        return None
    script = parsed.script or _SCRIPT_ALIASES.get(modifier)
    variant = "-".join(parsed.variants or ()) or parsed.private
    if modifier not in _SCRIPT_ALIASES:
        variant = variant or modifier
    tag = Tag(language, script, parsed.territory, variant)
    # A Chinese region states the script: `zh-TW` never means Simplified.
    return tag._replace(script=get_likely_script(tag)) if language == "zh" and tag.region else tag


@cache
def get_likely_script(tag: Tag) -> str | None:
    import langcodes

    return (
        tag.script or langcodes.Language.make(tag.language, territory=tag.region).maximize().script
    )


@lru_cache(maxsize=4096)
def parse_label(label: str, tags: tuple[str, ...]) -> Tag | None:
    """Parse `label` if it names one of `tags` or a language with a CLDR locale; else return None.

    Names are recognized in English and in the languages of `tags`.
    """
    label = label.strip().lower()
    if not label or len(label) > _MAX_LABEL_CHARACTERS:
        return None
    languages = tuple(map(get_base_language, tags))
    for tag in tags:
        if label.replace("_", "-") == tag.lower().replace("_", "-"):
            return _parse_configured_tag(tag)
    code = _CODE.fullmatch(label)
    if code and (
        (language := get_base_language(code[1])) in languages or localedata.exists(language)
    ):
        return parse_tag(label)
    names = _load_language_names(languages)
    if label in names:
        return parse_tag(names[label])
    if (match := _NAME.fullmatch(label)) and match[1] in names:
        language, qualifier = names[match[1]], match[2]
        if (stated := parse_tag(qualifier)) and stated.language == get_base_language(language):
            return stated
        subtags = [_load_subtag_names().get(part.strip(), part) for part in qualifier.split(",")]
        return parse_tag("-".join([language, *subtags])) or parse_tag(language)
    return None


def _parse_configured_tag(tag: str) -> Tag:
    return parse_tag(tag) or Tag(get_base_language(tag), variant=tag.lower())


@cache
def _load_language_names(languages: tuple[str, ...]) -> dict[str, str]:
    return {
        name.lower(): code
        for display_language in (*languages, "en")
        if localedata.exists(display_language)
        for code, name in Locale(display_language).languages.items()
        if get_base_language(code) in languages or localedata.exists(get_base_language(code))
    }


@cache
def _load_subtag_names() -> dict[str, str]:
    english = Locale("en")
    names = [*english.territories.items(), *english.scripts.items()]
    return {name.lower(): subtag for subtag, name in names}


@lru_cache(maxsize=4096)
def match_language(label: str, tags: tuple[str, str], side: int) -> Match:
    """How well `label` names the source (`side` 0) or the target (1) in `tags`."""
    if not (stated := parse_label(label, tags)):
        return Match.NONE
    matches = [_compare_tags(stated, _parse_configured_tag(tag)) for tag in tags]
    # If `tags` are two varieties of one language, a label matches only the closer variety.
    return matches[side] if matches[side] == max(matches) else Match.NONE


def _compare_tags(stated: Tag, expected: Tag) -> Match:
    if stated == expected:
        return Match.EXACT
    if stated.language != expected.language:
        return Match.NONE
    for stated_subtag, expected_subtag in zip(stated[1:], expected[1:], strict=True):
        if stated_subtag and expected_subtag and stated_subtag != expected_subtag:
            return Match.NONE
    is_same_script = get_likely_script(stated) == get_likely_script(expected)
    return Match.COMPATIBLE if is_same_script else Match.OTHER_DEFAULT_SCRIPT


def find_side(label: str, tags: tuple[str, str]) -> int | None:
    """Return 0 if `label` names the source in `tags`, 1 if the target, and otherwise None."""
    return next((side for side in (0, 1) if match_language(label, tags, side)), None)


def select_best_labels(labels: Sequence[str], tags: tuple[str, str], side: int) -> list[int]:
    """The indices of the labels that match `side` best."""
    matches = [match_language(label, tags, side) for label in labels]
    best_match = max(matches, default=Match.NONE)
    return [index for index, match in enumerate(matches) if match and match == best_match]


def check_single_variety(location: str, labels: Iterable[str], tags: tuple[str, str]) -> None:
    """Raise UserError if `labels`, which match one side equally well, are different varieties."""
    varieties = {parse_label(label, tags): label for label in labels}
    if len(varieties) > 1:
        raise UserError(
            f"{location} has both {' and '.join(varieties.values())}. Specify the variety in "
            "`languages`."
        )
