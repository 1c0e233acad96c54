"""The audit's sections on records: their fates, the dropped ones, and the alignment filter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.audit.examples import (
    CorpusAlignment,
    TruncatedText,
    find_drop_examples,
    summarize_alignment,
)
from pipeline.audit.locations import format_address, format_location
from pipeline.audit.statistics import Audit
from pipeline.corpus.reasons import REASON_DESCRIPTIONS, Reason
from pipeline.reporting.document import (
    Cell,
    Section,
    Table,
    Text,
    Verbatim,
    format_count,
    format_percent,
)
from pipeline.storage.files import Json

# The address is needed where FILE:LINE is not unique, as in XML without line breaks.
RECORD_HEADERS = ("File and line", "Record", "Source", "Target")
# Records with these reasons were never candidate pairs, so no share includes them.
_EXCLUSION_REASONS = (Reason.OUTSIDE_ROWS, Reason.HEADER)
_MAX_VISIBLE_ALIGNMENT_EXAMPLES = 12


@dataclass(frozen=True)
class RecordFormatter:
    language_codes: Sequence[str]
    file_abbreviations: Mapping[str, str]

    def format_cells(self, record: Json, sides: Sequence[TruncatedText] = ()) -> list[Cell]:
        """The cells under RECORD_HEADERS. `sides`, if given, replace the record's raw text."""
        sides = sides or [TruncatedText(record["src"], ""), TruncatedText(record["tgt"], "")]
        return [
            Verbatim(format_location(record | {"file": self.file_abbreviations[record["file"]]})),
            format_address(record),
            *(
                Text(side.kept, side.lost, code)
                for side, code in zip(sides, self.language_codes, strict=True)
            ),
        ]


def summarize_records(metrics: Json) -> list[str]:
    """Findings on the number of records under each fate."""
    pairs = metrics["pairs"]
    excluded, dropped = _split_reason_counts(metrics)
    total, dropped_count = pairs["raw"] - sum(excluded.values()), sum(dropped.values())
    summary = (
        f"Of {format_count(total, 'selected record' if excluded else 'record')}, "
        f"{pairs['train']:,} are for training, {pairs['valid'] + pairs['test']:,} are held out and "
    )
    if dropped:
        reason = max(dropped, key=dropped.__getitem__)
        summary += (
            f"{dropped_count:,} ({format_percent(dropped_count, total)}) are dropped. "
            f"The most frequent reason is `{reason}` ({dropped[reason]:,}): "
            f"{REASON_DESCRIPTIONS[Reason(reason)]}."
        )
    else:
        summary += "none are dropped."
    if excluded:
        counts = " and ".join(f"{count:,} `{reason}`" for reason, count in excluded.items())
        summary += f" Not selected, and in no share here: {counts}."
    findings = [summary]
    if merged_roles := [
        f"the {pairs[role]:,} {label} records make "
        f"{format_count(metrics['held_out'][role], 'sentence')}"
        for role, label in (("test", "test"), ("valid", "validation"))
        if pairs[role] != metrics["held_out"][role]
    ]:
        findings.append(
            f"Scores count sentences, not records: {', and '.join(merged_roles)}. The other "
            "records repeat one of those sources, and a different translation becomes a further "
            "reference."
        )
    return findings


def build_funnel_section(audit: Audit, metrics: Json) -> Section:
    """Tabulate the records that each step removes, from raw records to training pairs."""
    pairs = metrics["pairs"]
    excluded, dropped = _split_reason_counts(metrics)
    total = pairs["raw"] - sum(excluded.values())
    remaining_count = pairs["raw"]
    rows: list[list[Cell]] = []
    note = "A record is one entry of a file. It is counted once for each corpus that reads it."
    if excluded:
        note += (
            f" data.json and the ledger count {' and '.join(f'`{name}`' for name in excluded)} "
            "records as dropped too."
        )
        rows.append(["raw records", remaining_count, "", remaining_count, ""])
    for reason, record_count in excluded.items():
        remaining_count -= record_count
        rows.append(
            [reason, -record_count, "", remaining_count, REASON_DESCRIPTIONS[Reason(reason)]]
        )
    rows.append(
        ["selected records" if excluded else "raw records", total, format_percent(1), total, ""]
    )

    steps = [
        (
            role,
            pairs[role],
            f"held out as {format_count(metrics['held_out'][role], 'sentence')}, never truncated",
        )
        for role in ("test", "valid")
    ]
    for reason, record_count in dropped.items():
        description = REASON_DESCRIPTIONS[Reason(reason)]
        if reason == Reason.TOO_LONG:
            description += (
                f"; {format_percent(record_count, len(audit.training))} of {describe_pairs(audit)}"
            )
        steps.append((reason, record_count, description))
    for label, record_count, description in steps:
        remaining_count -= record_count
        share = format_percent(record_count, total)
        rows.append([label, -record_count, share, remaining_count, description])
    description = f"{format_count(metrics['rows']['train'], 'row')} in the shards"
    share = format_percent(pairs["train"], total)
    rows.append(["train", pairs["train"], share, pairs["train"], description])
    headers = ["Step", "Records", f"Share of {total:,}", "Remaining", "Meaning"]
    return Section("From records to shards", note, [Table(headers, rows)])


def describe_pairs(audit: Audit) -> str:
    """Name the denominator of each share of training pairs."""
    return f"the {format_count(len(audit.training), 'training pair')} that cleaning kept"


def build_dropped_section(
    audit: Audit, metrics: Json, formatter: RecordFormatter, example_count: int
) -> Section:
    tables = [
        Table(
            RECORD_HEADERS,
            [formatter.format_cells(record) for record in records],
            f"{reason}: {len(records):,} of {metrics['dropped'][reason]:,}",
        )
        for reason, records in find_drop_examples(audit, example_count).items()
        if reason != Reason.OUTSIDE_ROWS
    ]
    note = (
        "The first records dropped for each reason. `pairloom pairs --fate dropped` lists them "
        "all. `pairloom why FILE:LINE` explains one and gives its full path; it also takes a "
        "record as `CORPUS:N`, the Nth of its corpus. In a format without lines, LINE is the "
        "record's number in the file."
    )
    return Section("Dropped records", note if tables else "No selected record was dropped.", tables)


def build_alignment_section(
    audit: Audit, formatter: RecordFormatter, example_count: int
) -> Section:
    corpora = summarize_alignment(audit, example_count)
    summary_rows: list[list[Cell]] = [
        [corpus.corpus, corpus.scored_count, corpus.dropped_count, _describe_filter(corpus)]
        for corpus in corpora
    ]
    example_rows: list[list[Cell]] = [
        [
            f"{record['alignment']:+.2f}",
            "dropped" if record["is_dropped"] else "kept",
            *formatter.format_cells(record),
        ]
        for corpus in corpora
        for record in corpus.examples
    ]
    caption = "The lowest-scoring pairs that the filter kept"
    if any(corpus.dropped_count for corpus in corpora):
        caption += ", and the highest-scoring that it dropped"
    return Section(
        "Alignment",
        "The `misaligned` filter scores how well the words of a pair correspond. Above 0, a "
        "translation is likelier than a random pairing. A low score alone does not prove an error.",
        [
            Table(["Corpus", "Pairs scored", "Pairs dropped", "Filter"], summary_rows),
            Table(
                ["Score", "Verdict", *RECORD_HEADERS],
                example_rows[:_MAX_VISIBLE_ALIGNMENT_EXAMPLES],
                caption,
                collapsed_rows=example_rows[_MAX_VISIBLE_ALIGNMENT_EXAMPLES:],
            ),
        ],
    )


def _describe_filter(corpus: CorpusAlignment) -> str:
    if corpus.threshold is not None:
        return f"Applied, with a threshold of {corpus.threshold:+.2f}."
    if corpus.scored_count:
        return (
            "Skipped: scored, but no threshold was set. Unless a note gives another cause, the "
            "scores show no group of misaligned pairs to remove."
        )
    return "Skipped: `clean.misaligned` is off, or there are too few pairs to train it."


def _split_reason_counts(metrics: Json) -> tuple[dict[str, int], dict[str, int]]:
    """The counts of data.json's `dropped`: those under _EXCLUSION_REASONS, and the others."""
    dropped = dict(metrics["dropped"])
    excluded = {name.value: dropped.pop(name) for name in _EXCLUSION_REASONS if name in dropped}
    return excluded, dropped
