"""The `downloads` section, and fetching its files from a package, a mirror or the web."""

import hashlib
import importlib.util
import os
import re
import shutil
from pathlib import Path, PurePosixPath
from typing import Annotated, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import requests
from pydantic import Field, field_validator, model_validator
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from pipeline.config.sections import EntryName, SettingsSection
from pipeline.errors import UserError
from pipeline.escaping import escape_control_characters, redact_urls

_MIRROR_VARIABLE = "PAIRLOOM_MIRROR"
_TIMEOUT_SECONDS = 30
_RETRY = Retry(
    total=3,
    backoff_factor=0.5,
    status_forcelist=(429, 500, 502, 503, 504),
    retry_after_max=60,
    raise_on_status=False,
)
_USER_AGENT = "Mozilla/5.0 (compatible; pairloom)"  # some corpus sites reject Python's default

_URL_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z0-9_]*)\}?")
_SECRET_PARAMETER = re.compile(
    r"(token|key|sig|signature|auth|authorization|sid|sessionid|jwt|hmac|bearer|ticket|^pw)$"
    r"|secret|passw|pwd|^pass$|credential",
    re.IGNORECASE,
)
# A value that mixes letters and digits is treated as a token, unless it is a _PUBLIC_PARAMETER.
_SECRET_VALUE = re.compile(r"(?=[A-Za-z_-]*\d)(?=[\d_-]*[A-Za-z])[\w-]{6}")
_PUBLIC_PARAMETER = re.compile(
    r"id|ref|rev|revision|branch|tag|commit|v|version|versionid|at|md5|sha\d*|f|file|filename|name"
    r"|path|format|encoding|corpus|dataset|config|split|lang|release",
    re.IGNORECASE,
)


class DownloadSettings(SettingsSection):
    """The data files of an installed package, or files on the web."""

    package: Annotated[str, Field(pattern=r"^\w+$")] | None = None
    urls: list[str] = Field(default=[])
    sha256: dict[str, Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")]] = Field(default={})

    @field_validator("urls")
    @classmethod
    def _validate_urls(cls, urls: list[str]) -> list[str]:
        for position, url in enumerate(urls, 1):
            _reject_credentials(url, position)
            if not _is_file_url(url):
                raise ValueError(f"{url!r} must be an http(s) URL that ends in a file name.")
        if len({get_file_name(url) for url in urls}) < len(urls):
            raise ValueError("two URLs end in the same file name. Put them in separate downloads.")
        return urls

    @model_validator(mode="after")
    def _validate_origin(self) -> Self:
        if bool(self.package) == bool(self.urls):
            raise ValueError("give either `package` or `urls`.")
        if unknown_names := self.sha256.keys() - map(get_file_name, self.urls):
            raise ValueError(
                f"`sha256` names {min(unknown_names)}, but none of `urls` ends in that name."
            )
        return self


def _reject_credentials(url: str, position: int) -> None:
    """Raise ValueError if `url` has credentials: DVC copies it to dvc.lock and the run cache."""
    literal = _URL_VARIABLE.sub("", url)
    query = re.sub("[?#;]", "&", literal).partition("&")[2]
    # A password may contain a slash or a question mark.
    userinfo = re.match(r"[^/]*//([^/]*|[^/:]*:(?!\d+/).*)@", literal)
    if userinfo and userinfo[1].strip(":"):
        raise ValueError(
            f"URL {position} contains credentials, which DVC would copy into dvc.lock. Remove "
            "them, and put them in ~/.netrc: `machine HOST login NAME password PASSWORD`."
        )
    for name, value in parse_qsl(query, keep_blank_values=True):
        is_opaque = not _PUBLIC_PARAMETER.fullmatch(name) and _SECRET_VALUE.search(value or name)
        if is_opaque or (value and _SECRET_PARAMETER.search(name)):
            raise ValueError(
                f"URL {position} has a parameter that looks like a token, which DVC would copy "
                "into dvc.lock. Replace its value with $NAME, and set that environment variable."
            )


def _is_file_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(re.fullmatch(r"[\w.:${}-]+", parts.hostname or "")) and parts.port != 0
    except ValueError:
        return False
    name = get_file_name(url)
    return (
        parts.scheme in ("http", "https")
        and has_host
        and name.isprintable()
        and name not in ("", "..")
    )


def get_file_name(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path.partition(";")[0]).replace("\\", "/")).name


DownloadsSettings = dict[EntryName, DownloadSettings]


def download_files(settings: DownloadSettings, output_directory: Path) -> None:
    """Write the files of `settings` to `output_directory`. $PAIRLOOM_MIRROR is searched first."""
    if settings.package:
        _copy_package_data(settings.package, output_directory)
    for url in settings.urls:
        output_directory.mkdir(parents=True, exist_ok=True)
        name = get_file_name(url)
        checksum = settings.sha256.get(name, "").lower() or None
        if mirror_path := _find_in_mirror(name, checksum):
            print(escape_control_characters(f"{name}: copied from {mirror_path}"))
            shutil.copyfile(mirror_path, output_directory / name)
        else:
            _fetch_url(url, checksum, output_directory / name)


def _copy_package_data(package: str, output_directory: Path) -> None:
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise UserError(
            f"No package named {package} is installed. Install it, or correct `package`."
        )
    shutil.copytree(
        next(iter(spec.submodule_search_locations)),
        output_directory,
        ignore=shutil.ignore_patterns("*.py", "__pycache__", ".*"),
        copy_function=shutil.copyfile,
        dirs_exist_ok=True,
    )


def _find_in_mirror(name: str, checksum: str | None) -> Path | None:
    if not (mirror := os.environ.get(_MIRROR_VARIABLE)):
        return None
    if not Path(mirror).is_dir():
        raise UserError(f"${_MIRROR_VARIABLE} is {mirror}, not a directory. Correct or unset it.")
    paths = sorted(
        Path(directory, name) for directory, _, names in os.walk(mirror) if name in names
    )
    paths_by_checksum: dict[str, Path] = {_compute_sha256(path): path for path in paths}
    if checksum in paths_by_checksum:
        return paths_by_checksum[checksum]
    if checksum and paths:
        actual, path = next(iter(paths_by_checksum.items()))
        raise UserError(
            f"Checksum mismatch for {path}: expected {checksum}, got {actual}. "
            f"Replace the file, or correct the `sha256` of {name} in params.yaml."
        )
    if len(paths_by_checksum) > 1:
        raise UserError(
            f"{' and '.join(map(str, paths_by_checksum.values()))} differ. "
            f"Set the `sha256` of {name} to select one."
        )
    return paths[0] if paths else None


def _fetch_url(url: str, expected_sha256: str | None, path: Path) -> None:
    """requests takes credentials from ~/.netrc, or from the file that $NETRC names."""
    print(escape_control_characters(f"{path.name}: downloading {redact_urls(url)}"), flush=True)
    try:
        with requests.Session() as session:
            session.headers["User-Agent"] = _USER_AGENT
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
            response = session.get(_expand_variables(url), stream=True, timeout=_TIMEOUT_SECONDS)
            response.raise_for_status()
            with path.open("wb") as file:
                file.writelines(response.iter_content(1 << 20))
    except requests.RequestException as error:
        # The exception's message quotes the expanded or redirected URL, which may contain a token.
        status = None if error.response is None else error.response.status_code
        hint = (
            "Add credentials for this host to ~/.netrc, or check the existing entry"
            if status in (401, 403)
            else "Check the URL and the connection"
        )
        raise UserError(
            f"Could not download {url} ({f'HTTP {status}' if status else type(error).__name__}). "
            f"{hint}, or put {path.name} in a directory and set ${_MIRROR_VARIABLE} to it."
        ) from None
    if expected_sha256 and (actual := _compute_sha256(path)) != expected_sha256:
        raise UserError(
            f"Checksum mismatch for {url}: expected {expected_sha256}, got {actual}. "
            "Try again; if the publisher has changed the file, update `sha256` in params.yaml."
        )


def _expand_variables(url: str) -> str:
    for name in _URL_VARIABLE.findall(url):
        if not os.environ.get(name):
            raise UserError(f"{url} needs the environment variable {name}. Set it, and run again.")
    return _URL_VARIABLE.sub(lambda match: quote(os.environ[match[1]], safe="%"), url)


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
