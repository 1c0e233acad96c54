"""The `languages` section, and language codes."""

import re
from functools import lru_cache

from babel.core import get_global
from pydantic import field_validator

from pipeline.config.sections import SettingsSection

UNSPACED_LANGUAGES = {"zh", "yue", "wuu", "lzh", "ja", "th", "lo", "km", "my", "bo", "dz"}


class Languages(SettingsSection):
    source: str
    target: str

    @field_validator("source", "target")
    @classmethod
    def _validate_code(cls, code: str) -> str:
        if not re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8})*", code):
            raise ValueError(f"got {code!r}; expected a language code, such as en, fra or pt-BR.")
        return code


@lru_cache(maxsize=1024)
def get_base_language(code: str) -> str:
    """Return the shortest form of `code`, without region: `zho`, `cmn` and `zh-CN` give `zh`."""
    base = re.split(r"[-_@]", code.lower())[0]
    alias: str = get_global("language_aliases").get(base, base)
    return {"nb": "no"}.get(alias, alias.partition("_")[0])
