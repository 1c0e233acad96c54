"""Commands that inspect the data. None of them needs a model, or changes the workspace."""

import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.errors import UserError
from pipeline.storage import layout

app = typer.Typer()


@app.command("audit", epilog="Example: pairloom audit --max-len 20 --overlong cut")
def show_audit(
    max_len: Annotated[
        int | None, typer.Option(min=2, help="Forecast this token limit on both sides.")
    ] = None,
    max_source: Annotated[int | None, typer.Option(min=2, help="The same, for sources.")] = None,
    max_target: Annotated[int | None, typer.Option(min=2, help="The same, for targets.")] = None,
    overlong: Annotated[
        Literal["drop", "cut", "cut_keep_eos", "split"] | None,
        typer.Option(case_sensitive=False, help="Forecast this length policy."),
    ] = None,
    coverage: Annotated[
        float | None,
        typer.Option(help="Give the limits that keep this share of the data."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the metrics of data.json.")
    ] = False,
) -> None:
    """Show what cleaning and truncation cost, now or under other limits."""
    from pipeline.audit.statistics import Audit
    from pipeline.config.languages import Languages
    from pipeline.config.load import load_section, validate_options
    from pipeline.sharding.parts import write_parts
    from pipeline.sharding.settings import LengthSettings, ShardSettings
    from pipeline.storage.files import require_path
    from pipeline.workspace.status import find_stale_stages, warn_if_stale

    if coverage is not None and not 0 < coverage <= 1:
        raise UserError(
            f"--coverage is a share above 0 and up to 1, such as 0.99. Got {coverage:g}."
        )
    options = {
        "max_source": max_source or max_len,
        "max_target": max_target or max_len,
        "overlong": overlong,
    }
    overrides = {key: value for key, value in options.items() if value is not None}
    lengths = validate_options(
        LengthSettings, load_section(LengthSettings, "lengths").model_dump() | overrides
    )
    languages = load_section(Languages, "languages")
    stale = find_stale_stages("shard")
    is_forecast = bool(overrides or stale.pop("shard", None))
    warn_if_stale(stale, "dvc repro audit")
    with ExitStack() as stack:
        parts_directory = layout.PARTS
        if lengths.overlong == "split":  # in the workspace, which a cluster's workers can access
            data_directory = require_path(layout.ENCODED).parent
            parts_directory = Path(
                stack.enter_context(tempfile.TemporaryDirectory(".draft", ".", data_directory))
            )
            write_parts(lengths, languages, parts_directory)
        audit = Audit.load(lengths, load_section(ShardSettings, "shards"), parts_directory)
    if as_json:
        limits = (
            {"coverage": {"share": coverage} | audit.find_coverage_limits(coverage)}
            if coverage
            else {}
        )
        print(json.dumps(audit.compute_metrics() | limits, indent=2))
        return

    from pipeline.reporting.audit_document import build_audit_document, build_coverage_document
    from pipeline.reporting.terminal import print_document

    if is_forecast:
        print("A forecast, which changes nothing. To apply it, edit `lengths` and run `dvc repro`.")
    if overrides or not coverage:
        print_document(build_audit_document(audit, languages, example_count=1))
    if coverage:
        print_document(build_coverage_document(audit, coverage))


@app.command("why", epilog='Examples: pairloom why pairs.tsv:42; pairloom why "Save As"')
def trace_record(
    record: Annotated[str, typer.Argument(help="FILE:LINE, CORPUS:N, or text from either side.")],
) -> None:
    """Trace one pair from its raw line to its shard, or to its drop reason."""
    from pipeline.reporting.trace_text import explain_records
    from pipeline.workspace.status import find_stale_stages, warn_if_stale

    warn_if_stale(find_stale_stages("audit"), "dvc repro audit")
    print(explain_records(record))


@app.command("pairs", epilog="Example: pairloom pairs --fate dropped > dropped.tsv")
def export_pairs(
    fate: Annotated[
        Literal["train", "valid", "test", "dropped"],
        typer.Option(case_sensitive=False, help="Which records."),
    ] = "train",
    format: Annotated[
        Literal["tsv", "tmx"], typer.Option(case_sensitive=False, help="What to write.")
    ] = "tsv",
    spreadsheet: Annotated[
        bool,
        typer.Option(
            "--spreadsheet", help="Add a header and CSV quoting. The default for dropped rows."
        ),
    ] = False,
    exact: Annotated[
        bool,
        typer.Option("--exact", help="For other tools: leave formulas and control characters."),
    ] = False,
) -> None:
    """Write the cleaned corpus, or what was dropped, to standard output."""
    from pipeline.audit.export import write_tmx, write_tsv
    from pipeline.config.languages import Languages
    from pipeline.config.load import load_section
    from pipeline.storage.files import require_path
    from pipeline.workspace.status import find_stale_stages, warn_if_stale

    if exact and spreadsheet:
        raise UserError("Give --exact or --spreadsheet, not both.")
    require_path(layout.LEDGER)
    warn_if_stale(find_stale_stages("audit"), "dvc repro audit")
    if format == "tmx":
        write_tmx(fate, load_section(Languages, "languages"), sys.stdout.buffer)
    elif exact and not sys.stdout.isatty():
        write_tsv(fate, "exact", sys.stdout.buffer)
    else:
        for_spreadsheet = spreadsheet or (fate == "dropped" and not exact)
        write_tsv(fate, "spreadsheet" if for_spreadsheet else "plain", sys.stdout.buffer)
