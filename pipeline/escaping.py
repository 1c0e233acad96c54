"""Make users' text safe to print: no control sequences, formulas or credentials."""

import re

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# One slash after the scheme also matches, since `Path` collapses the two.
_URL_USERINFO = re.compile(
    r"(\b[a-zA-Z][a-zA-Z0-9+.-]{1,20}:/{1,2})(?:[^\s/]{1,2000}|[^\s/:]{0,200}:(?!\d+/)\S{1,2000})@"
)
_URL_QUERY = re.compile(r"(\b[a-zA-Z][a-zA-Z0-9+.-]{1,20}:/[^\s?#;]{1,2000}[?#;])[^\s'\"]+")
# Valid in both `re` and Arrow's RE2. A spreadsheet skips spaces and quotes before a formula.
FORMULA_START = '^([\\s"\u00a0\u200b\ufeff]*[=+@\uff1d\uff0b\uff20\uff0d-])'


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return re.sub(FORMULA_START, r"'\1", cell)


def escape_control_characters(text: str) -> str:
    """Replace each control character, line breaks included, by its Python escape."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def redact_urls(text: str) -> str:
    """Replace the user name, password, query and fragment of each URL in `text`."""
    return _URL_QUERY.sub(r"\1***", _URL_USERINFO.sub(r"\1***@", text))
