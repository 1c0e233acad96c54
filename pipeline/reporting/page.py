"""Write a document as one HTML page that needs no network and runs no script."""

import base64
import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from pipeline.escaping import escape_control_characters
from pipeline.reporting.document import Document, Text, Verbatim
from pipeline.storage.files import write_text


def write_page(document: Document, path: Path) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        finalize=_finalize_value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["inline_code"] = _render_inline_code
    environment.tests["corpus_text"] = lambda cell: isinstance(cell, Text)
    environment.tests["verbatim"] = lambda cell: isinstance(cell, Verbatim)
    write_text(path, environment.get_template("page.html").render(document=document))


def _finalize_value(value: object) -> object:
    """Applied to each expression in the template, before HTML escaping."""
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return _escape_controls(str(value)) if is_plain_text else value


def _escape_controls(text: str) -> str:
    """Escape control characters, which would be invisible or reorder text. Keep LF and tab."""
    return re.sub(r"[^\n\t]+", lambda match: escape_control_characters(match[0]), text)


def _render_inline_code(text: str) -> Markup:
    """HTML-escape `text`, and wrap its backtick spans in <code>. Not for corpus text."""
    parts = _escape_controls(text).split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else escape(part)
        for index, part in enumerate(parts)
    )
