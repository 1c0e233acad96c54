"""The findings at the top of an audit."""

from pipeline.audit.statistics import Audit
from pipeline.reporting.audit_records import describe_pairs, summarize_records
from pipeline.reporting.document import format_count, format_percent
from pipeline.sharding.policy import AUTO_TOKEN_COVERAGE, MIN_AUTO_LIMIT
from pipeline.storage.files import Json
from pipeline.storage.manifest import MAX_ROW_TOKENS

_NOTABLE_UNKNOWN_RATE = 0.001


def list_findings(audit: Audit, metrics: Json) -> list[str]:
    findings = summarize_records(metrics)
    if audit.auto_sides:
        findings.append(_describe_auto_limit(audit))
    findings += _describe_truncation(audit)
    max_row_width = int(audit.outcome.row_width.max(initial=0))
    if max_row_width > MAX_ROW_TOKENS:
        findings.append(
            f"Training would stop: a row has {max_row_width:,} tokens, and the maximum is "
            f"{MAX_ROW_TOKENS:,}. Lower the limits in `lengths`, or set them to `auto`."
        )
    test_counts = audit.count_overlong_test_records().sum()
    if test_counts["source"]:
        findings.append(
            f"The source is longer than any in training for {test_counts['source']:,} of "
            f"{format_count(test_counts['records'], 'test record')}. Quality usually falls beyond "
            "the lengths that a model was trained on."
        )
    findings += [
        f"{format_percent(rate)} of the {side} tokens in training and held-out text are unknown to "
        "the vocabulary."
        for side, rate in metrics["unknown_rate"].items()
        if rate >= _NOTABLE_UNKNOWN_RATE
    ]
    return findings


def describe_limit(audit: Audit, limit: int) -> str:
    """Describe the shares of pairs and tokens that `drop` keeps with `limit` on both sides."""
    pairs, source, target = map(format_percent, audit.coverage.get_shares(limit))
    description = (
        f"Under `drop`, a limit of {limit:,} on both sides keeps {pairs} of training pairs, with "
        f"{source} of source tokens and {target} of target tokens."
    )
    if limit > MAX_ROW_TOKENS:
        description += f" But training refuses rows over {MAX_ROW_TOKENS:,} tokens."
    return description


def _describe_auto_limit(audit: Audit) -> str:
    side = audit.auto_sides[0]
    subject = "both limits" if len(audit.auto_sides) == 2 else f"the {side} limit"
    setting = f"`auto` sets {subject} to {audit.policy.limits[side]:,} tokens"
    goal = f"`drop` loses at most {1 - AUTO_TOKEN_COVERAGE:.0%} of each side's training tokens"
    required_limit = audit.coverage.find_token_limit(AUTO_TOKEN_COVERAGE)
    if required_limit > MAX_ROW_TOKENS:
        return (
            f"{setting}, the maximum that training accepts. A limit of {required_limit:,} would "
            f"be needed so that {goal}. Check whether the longest pairs are whole documents, "
            "which should be split into sentences."
        )
    return (
        f"{setting}: the smallest limit for both sides, from {MIN_AUTO_LIMIT} up, at which {goal}."
    )


def _describe_truncation(audit: Audit) -> list[str]:
    outcome, policy, pair_count = audit.outcome, audit.policy.overlong, len(audit.training)
    source, target = outcome.source, outcome.target
    overlong_count = int((source.overlong | target.overlong).sum())
    if not overlong_count:
        return ["No training pair is over a length limit, so the limits cost nothing."]
    token_losses = " and ".join(
        f"{format_percent(int(side.tokens_lost.sum()), int(side.length.sum()))} of {name} tokens"
        for name, side in outcome.sides.items()
    )
    findings = [
        f"The limits affect {overlong_count:,} of {describe_pairs(audit)} "
        f"({format_percent(overlong_count, pair_count)}). `{policy}` loses {token_losses}, "
        f"counted over all {pair_count:,} pairs."
    ]
    if outcome.dropped.all():
        findings.append("No pair would be left to train on, so a run with these limits would stop.")
    if policy == "split":
        divided_count = int(outcome.split_mask.sum())
        findings.append(
            f"Sentence splitting keeps {divided_count:,} of those {overlong_count:,} "
            f"({format_percent(divided_count, overlong_count)}). Any others are dropped."
        )
    if policy in ("cut", "cut_keep_eos"):
        if truncated_count := int(target.overlong.sum()):
            effect = (
                "lost their EOS token, so they never teach the model to stop"
                if policy == "cut"
                else "now end mid-sentence, which teaches the model to stop early"
            )
            findings.append(
                f"{format_percent(truncated_count, pair_count)} of training targets "
                f"({truncated_count:,}) {effect}."
            )
        if one_sided_count := int((source.overlong ^ target.overlong).sum()):
            findings.append(
                f"Only one side is truncated in {format_count(one_sided_count, 'pair')}, whose "
                "source and target no longer correspond."
            )
    if len(audit.auto_sides) < 2:
        findings.append(
            describe_limit(audit, audit.find_coverage_limits(AUTO_TOKEN_COVERAGE)["both_by_tokens"])
        )
    return findings
