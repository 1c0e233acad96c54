"""Render a TMX or XLIFF segment as text, with its inline codes.

A code is the native text that the file stores for it, such as `<b>` or `{0}`. Without one it is
a numbered tag, `<x1/>` or `<g1>` and `</g1>`, with the same number on both sides.
"""

import re
from collections.abc import Mapping

from pipeline.corpus.formats.xml_stream import Element

_OPENING, _CLOSING, _STANDALONE = "<g{}>", "</g{}>", "<x{}/>"
_TEMPLATES = (
    dict.fromkeys(("bpt", "bx", "sc"), _OPENING)
    | dict.fromkeys(("ept", "ex", "ec"), _CLOSING)
    | dict.fromkeys(("ph", "x", "it", "ut"), _STANDALONE)
)


class SegmentRenderer:
    """Renders the sides of one unit, source first. `original_data` is XLIFF 2's, by id."""

    def __init__(self, original_data: Mapping[str, str] | None = None) -> None:
        self._original_data = original_data or {}
        self._numbers: dict[tuple[bool, str], int] = {}
        self._codes: dict[tuple[str, str], str] = {}
        self._opening_ids: dict[str, str] = {}

    def render_text(self, element: Element | None) -> str:
        if element is None:
            return ""
        return "".join(
            [
                item if isinstance(item, str) else self._render_child(item)
                for item in element.content
            ]
        )

    def _render_child(self, element: Element) -> str:
        tag, attributes = element.tag, element.attributes
        if tag in _TEMPLATES:
            return element.get_text() or self._render_code(element, _TEMPLATES[tag])
        if tag in ("g", "pc"):
            opening = self._render_code(element, _OPENING, "Start")
            return opening + self.render_text(element) + self._render_code(element, _CLOSING, "End")
        if tag in ("cp", "br"):  # a control character, or an unescaped HTML line break
            return " "
        if attributes.get("mtype") == "x-sdl-deleted":  # a tracked deletion
            return ""
        return self.render_text(element)

    def _render_code(self, element: Element, template: str, attribute_suffix: str = "") -> str:
        attributes = element.attributes
        if native := self._original_data.get(attributes.get(f"dataRef{attribute_suffix}", "")):
            return native
        code_id = self._get_code_id(element, template)
        if code_id and (template, code_id) in self._codes:
            return self._codes[template, code_id]
        hint_names = ("equiv-text", f"disp{attribute_suffix}", f"equiv{attribute_suffix}")
        hints = (attributes.get(name, "") for name in hint_names)
        # A hint such as `PH` or `this.amount` would read as a word.
        code = next((hint for hint in hints if re.match(r"\W", hint)), None)
        if code is None or (element.tag == "g" and template == _CLOSING):
            number_key = template == _STANDALONE, code_id
            code = template.format(self._numbers.setdefault(number_key, len(self._numbers) + 1))
        self._codes[template, code_id] = code
        return code

    def _get_code_id(self, element: Element, template: str) -> str:
        """In TMX, `x` matches a code across the sides, and `i` an end to its start."""
        attributes = element.attributes
        pair_id = attributes.get("i") or attributes.get("rid") or attributes.get("startRef")
        if template == _CLOSING and pair_id:
            return self._opening_ids.get(pair_id, pair_id)
        code_id = attributes.get("x") or attributes.get("id") or pair_id or ""
        if pair_id:
            self._opening_ids[pair_id] = code_id
        return code_id
