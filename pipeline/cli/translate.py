"""`pairloom translate`: write one output line for each line of the input streams."""

import json
import sys
from contextlib import ExitStack
from dataclasses import asdict
from io import BufferedIOBase
from itertools import batched
from pathlib import Path
from typing import IO, cast

from pipeline.config.load import load_section, validate_options
from pipeline.errors import UserError
from pipeline.escaping import escape_control_characters
from pipeline.models import threads  # noqa: F401
from pipeline.storage import layout
from pipeline.storage.files import Json
from pipeline.translation.input_lines import check_plain_text_suffix, read_available_lines
from pipeline.translation.settings import DecodeSettings
from pipeline.translation.translator import CHUNK_LINE_COUNT, Translation, Translator

_MAX_WARNINGS = 10
# Not escaped by json: DEL, the C1 controls, line separators, and bidi overrides and isolates.
_JSON_ESCAPES = {
    code_point: f"\\u{code_point:04x}"
    for code_point in (*range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
}


def resolve_search_settings(options: Json, in_workspace: bool, jsonl: bool) -> DecodeSettings:
    """Return the decode settings, with the command's `options` that are not None applied.

    If `in_workspace`, the defaults come from params.yaml, so that output agrees with the report.
    """
    if options["n_best"] > 1 and not jsonl:
        raise UserError("Plain output has one line for each line. Add --jsonl to get --n-best.")
    overrides = {key: value for key, value in options.items() if value is not None}
    base = (
        load_section(DecodeSettings, "decode")
        if in_workspace and layout.PARAMS.exists()
        else DecodeSettings()
    )
    if overrides.get("search") == "sample" and "beam" in overrides:
        raise UserError("Give --sample or --beam, not both.")
    sampling_keys = {"temperature", "top_k", "top_p"} if "beam" in overrides else set()
    return validate_options(DecodeSettings, base.model_dump(exclude=sampling_keys) | overrides)


def translate_streams(
    model_directory: Path, files: list[Path], settings: DecodeSettings, jsonl: bool
) -> None:
    """Translate `files`, or standard input, to standard output. Warnings go to standard error."""
    for path in files:
        check_plain_text_suffix(path)
    with ExitStack() as stack:
        streams: list[tuple[str, IO[bytes]]] = [
            ("standard input", sys.stdin.buffer)
            if str(path) == "-"
            else (escape_control_characters(str(path)), stack.enter_context(path.open("rb")))
            for path in files or [Path("-")]
        ]
        translator, warning_count = Translator.load(model_directory), 0
        # With byte fallback, a model can generate an escape sequence.
        escape_output = sys.stdout.isatty() and not jsonl
        if not files and sys.stdin.isatty():
            print("Type a line to translate it. End with Ctrl-D.", file=sys.stderr)
        for name, stream in streams:
            for first_line_number, lines in read_available_lines(
                name, cast(BufferedIOBase, stream)
            ):
                for batch in batched(
                    enumerate(lines, first_line_number), CHUNK_LINE_COUNT, strict=False
                ):
                    results = translator.search([line for _, line in batch], settings)
                    for (line_number, line), translations in zip(batch, results, strict=True):
                        text = _format_json(line, translations) if jsonl else translations[0].text
                        if escape_output:
                            text = escape_control_characters(text)
                        sys.stdout.buffer.write(f"{text}\n".encode())
                        if warning := _get_warning(translations[0]):
                            warning_count += 1
                            if warning_count <= _MAX_WARNINGS:
                                print(f"{name}, line {line_number}: {warning}", file=sys.stderr)
                    sys.stdout.buffer.flush()
    if warning_count > _MAX_WARNINGS:
        print(
            f"{warning_count - _MAX_WARNINGS:,} more lines have warnings. --jsonl flags each.",
            file=sys.stderr,
        )


def _format_json(source: str, translations: list[Translation]) -> str:
    record = (
        {"source": source} | asdict(translations[0]) | {"n_best": list(map(asdict, translations))}
    )
    return json.dumps(record, ensure_ascii=False).translate(_JSON_ESCAPES)


def _get_warning(translation: Translation) -> str | None:
    if translation.cut_off:
        return "the translation was cut off at the maximum length"
    if translation.overlong:
        method = f"in {translation.parts} parts" if translation.parts > 1 else "whole"
        return f"longer than any source in training, and translated {method}"
    return None
