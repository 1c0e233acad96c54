"""The audit's sections on lengths: their distribution, possible limits, and the policy's cost."""

from collections.abc import Sequence

from pipeline.audit.examples import find_largest_losses
from pipeline.audit.statistics import Audit
from pipeline.reporting.audit_records import RECORD_HEADERS, RecordFormatter, describe_pairs
from pipeline.reporting.document import Cell, Section, Table, format_percent, format_setting
from pipeline.storage.files import Json

LENGTHS_TITLE = "Lengths"
_COVERAGES = (0.9, 0.95, 0.99, 0.999, 1.0)


def build_lengths_section(audit: Audit, metrics: Json) -> Section:
    rows: list[list[Cell]] = []
    for side, limit in audit.policy.limits.items():
        limit_text = f"auto ({limit})" if side in audit.auto_sides else format_setting(limit)
        token_count = int(audit.outcome.sides[side].length.sum())
        rows.append([side, token_count, *metrics["length"][side].values(), limit_text])
    headers = ["Side", "Tokens", "Median", "95th percentile", "99th", "Longest", "Limit"]
    return Section(
        LENGTHS_TITLE,
        f"In tokens, including EOS, for {describe_pairs(audit)}, before any limit. Each share "
        "in this section is of those pairs, or of their tokens on one side.",
        [Table(headers, rows), *build_coverage_tables(audit, _COVERAGES)],
    )


def build_coverage_tables(audit: Audit, coverages: Sequence[float]) -> list[Table]:
    """Tabulate the limits that keep each share in `coverages`, by tokens and by pairs."""
    token_rows: list[list[Cell]] = []
    pair_rows: list[list[Cell]] = []
    for coverage in coverages:
        label, limits = f"{coverage * 100:g}%", audit.find_coverage_limits(coverage)
        pair_share, _, _ = audit.coverage.get_shares(limits["both_by_tokens"])
        token_rows.append([label, limits["both_by_tokens"], format_percent(pair_share)])
        _, *token_shares = audit.coverage.get_shares(limits["both"])
        pair_limits = [limits[key] for key in ("source", "target", "both")]
        pair_rows.append([label, *pair_limits, *map(format_percent, token_shares)])
    return [
        Table(
            ["Tokens to keep", "One limit for both", "Pairs it keeps"],
            token_rows,
            "Limits by tokens kept, if overlong pairs are dropped",
        ),
        Table(
            [
                "Pairs to keep",
                "Source limit alone",
                "Target limit alone",
                "One limit for both",
                "Source tokens it keeps",
                "Target tokens it keeps",
            ],
            pair_rows,
            "Limits by pairs kept, if overlong pairs are dropped",
        ),
    ]


def build_losses_section(audit: Audit, formatter: RecordFormatter, example_count: int) -> Section:
    title = "Losses to the length limits"
    source, target = audit.outcome.source.overlong, audit.outcome.target.overlong
    side_counts = [
        int(mask.sum()) for mask in (source & ~target, target & ~source, source & target)
    ]
    if not any(side_counts):
        return Section(title, "None: no training pair is over a limit.")

    losses = find_largest_losses(audit, 2 * example_count)
    if audit.policy.overlong in ("drop", "split"):
        note = "A dropped pair loses all the tokens of both its sides."
        count_column, count_header = "dropped", "Pairs dropped"
        caption = f"The longest dropped pairs: {len(losses)} of {audit.outcome.dropped.sum():,}"
    else:
        note = "A side that is over its limit loses its last tokens. No pair is dropped."
        count_column, count_header = "eos_lost", "EOS tokens lost"
        caption = (
            f"The largest truncations, lost text marked: {len(losses)} of {sum(side_counts):,}"
        )
    corpus_rows: list[list[Cell]] = [
        [
            *(row[key] for key in ("corpus", "side", "overlong", count_column)),
            row["tokens"],
            row["tokens_lost"],
            format_percent(row["tokens_lost"], row["tokens"]),
        ]
        for row in audit.compute_corpus_losses().to_dict("records")
    ]
    corpus_headers = ["Corpus", "Side", "Over the limit", count_header, "Tokens", "Tokens lost"]
    loss_rows: list[list[Cell]] = [
        [loss.tokens_lost, *formatter.format_cells(loss.record, loss.sides)] for loss in losses
    ]
    return Section(
        title,
        f"Under `overlong: {audit.policy.overlong}`. {note}",
        [
            Table([*corpus_headers, "Share of its tokens"], corpus_rows),
            Table(
                ["Source only", "Target only", "Both sides"], [side_counts], "Pairs over a limit"
            ),
            Table(["Tokens lost", *RECORD_HEADERS], loss_rows, caption),
        ],
    )
