"""The audit as sections of tables, for the page and for `pairloom audit`."""

from collections import Counter
from collections.abc import Sequence

from pipeline.audit.locations import abbreviate_files, read_file_names
from pipeline.audit.statistics import Audit
from pipeline.config.languages import Languages
from pipeline.reporting.audit_findings import describe_limit, list_findings
from pipeline.reporting.audit_lengths import (
    build_coverage_tables,
    build_lengths_section,
    build_losses_section,
)
from pipeline.reporting.audit_records import (
    RecordFormatter,
    build_alignment_section,
    build_dropped_section,
    build_funnel_section,
)
from pipeline.reporting.document import Cell, Document, Section, Table, Verbatim, format_percent
from pipeline.storage import layout
from pipeline.storage.files import Json
from pipeline.storage.notes import read_notes

_MAX_VISIBLE_NOTES = 12


def build_notes_section() -> Section:
    # `split` writes its own notes after those that it inherits from `ingest`.
    tables = [
        _build_notes_table(
            read_notes(layout.RECORDS), "From reading the files and holding out sentences"
        ),
        _build_notes_table(read_notes(layout.CLEAN), "From cleaning"),
    ]
    note = "Plain text is read as UTF-8, unless a note or a setting says otherwise."
    if not any(table.rows for table in tables):
        note += " The data stages left no notes."
    if any(table.collapsed_rows for table in tables):
        note += f" {layout.AUDIT_PAGE.as_posix()} has every note."
    return Section("Notes", note, tables)


def _build_notes_table(notes: Sequence[str], caption: str) -> Table:
    """Show one note of each template first, so that hundreds of one kind cannot hide another."""
    template_counts: Counter[tuple[str, ...]] = Counter()
    ranks = []
    for note in notes:
        # File names, corpus names and counts nearly always contain a non-letter character.
        template = tuple(word for word in note.split() if word.isalpha())
        ranks.append(template_counts[template])
        template_counts[template] += 1
    visible_indices = set(sorted(range(len(notes)), key=ranks.__getitem__)[:_MAX_VISIBLE_NOTES])
    visible_rows: list[list[Cell]] = []
    collapsed_rows: list[list[Cell]] = []
    for index, note in enumerate(notes):
        (visible_rows if index in visible_indices else collapsed_rows).append([Verbatim(note)])
    if collapsed_rows:
        caption += f": {len(visible_rows):,} of {len(notes):,}"
    return Table(["Note"], visible_rows, caption, collapsed_rows)


def build_audit_document(audit: Audit, languages: Languages, example_count: int) -> Document:
    """Build the audit without charts. Each example table has `example_count` records."""
    metrics = audit.compute_metrics()
    formatter = RecordFormatter(
        (languages.source, languages.target), abbreviate_files(read_file_names(layout.RECORDS))
    )
    sections = [
        build_notes_section(),
        build_funnel_section(audit, metrics),
        build_dropped_section(audit, metrics, formatter, example_count),
        build_lengths_section(audit, metrics),
        build_losses_section(audit, formatter, example_count),
        build_alignment_section(audit, formatter, example_count),
        _build_padding_section(audit, metrics),
        _build_vocabulary_section(audit, metrics),
        _build_test_lengths_section(audit),
    ]
    title = f"Data audit: {languages.source} → {languages.target}"
    return Document(title, list_findings(audit, metrics), sections)


def build_coverage_document(audit: Audit, coverage: float) -> Document:
    """Build the output of `pairloom audit --coverage`: the limits that keep that share."""
    limits, label = audit.find_coverage_limits(coverage), f"{coverage * 100:g}%"
    findings = [
        f"For {label} of {unit}, set `lengths.max_source` and `lengths.max_target` to "
        f"{limits[key]}. {describe_limit(audit, limits[key])}"
        for unit, key in (("pairs", "both"), ("each side's tokens", "both_by_tokens"))
    ]
    section = Section("Limits, in tokens", tables=build_coverage_tables(audit, [coverage]))
    return Document(f"To keep {label} of the training data", findings, [section])


def _build_padding_section(audit: Audit, metrics: Json) -> Section:
    def build_row(label: str, row_count: int, token_count: int, position_count: int) -> list[Cell]:
        padding = position_count - token_count
        return [label, row_count, token_count, padding, format_percent(padding, position_count)]

    row_count, unbucketed = metrics["rows"]["train"], audit.compute_unbucketed_padding()
    bucket_positions = sum(bucket["positions"] for bucket in audit.buckets)
    rows = [
        build_row(
            f"up to {bucket['up_to']:,}", bucket["rows"], bucket["tokens"], bucket["positions"]
        )
        for bucket in audit.buckets
    ]
    rows.append(build_row("all buckets", row_count, unbucketed["tokens"], bucket_positions))
    rows.append(
        build_row("without buckets", row_count, unbucketed["tokens"], unbucketed["positions"])
    )
    return Section(
        "Padding",
        "Both sides of the training rows, each padded to its bucket's longest. Training sorts "
        "within a bucket, and pads less.",
        [Table(["Bucket", "Rows", "Tokens", "Padding", "Share of tokens plus padding"], rows)],
    )


def _build_vocabulary_section(audit: Audit, metrics: Json) -> Section:
    rows: list[list[Cell]] = [
        [
            side,
            size,
            format_percent(metrics["unknown_rate"][side]),
            f"{audit.compute_rate(side, 'tokens', 'words'):.2f}",
        ]
        for side, size in metrics["vocab_size"].items()
    ]
    note = (
        "Over training and held-out text, excluding EOS. Words are delimited by spaces, so in a "
        "language without spaces one may be a whole sentence."
    )
    if audit.vocabularies.shared:
        note += " Both sides share one vocabulary."
    headers = ["Side", "Size", "Unknown share of tokens", "Tokens per word"]
    return Section("Vocabulary", note, [Table(headers, rows)])


def _build_test_lengths_section(audit: Audit) -> Section:
    source, target = (int(side.row_length.max(initial=0)) for side in audit.outcome.sides.values())
    rows = [
        [str(name), *row.values()]
        for name, row in audit.count_overlong_test_records().to_dict("index").items()
    ]
    return Section(
        "Test records longer than any in training",
        f"In the training rows, the longest source has {source:,} tokens and the longest target "
        f"{target:,}." + ("" if rows else " No test records are held out."),
        [Table(["Corpus", "Test records", "With a longer source", "With a longer target"], rows)],
    )
