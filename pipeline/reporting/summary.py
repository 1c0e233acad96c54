"""The output of `pairloom summary`: a run's main metrics in a few lines."""

from pipeline.errors import UserError
from pipeline.storage import layout
from pipeline.storage.files import Json, read_json
from pipeline.workspace.status import find_stale_stages, format_stale_warning


def format_summary() -> str:
    try:
        lines = _describe_run()
    except (KeyError, TypeError) as error:
        raise UserError(
            f"A file in {layout.METRICS} is corrupt ({error!r}). Run `dvc repro`."
        ) from error
    if stale := find_stale_stages():
        lines.insert(0, f"Warning   {format_stale_warning(stale)}")
    return "\n".join([*lines, f"Report    {layout.REPORT_PAGE}", f"Audit     {layout.AUDIT_PAGE}"])


def _describe_run() -> list[str]:
    data, train, test = (
        read_json(layout.METRICS / f"{name}.json") for name in ("data", "train", "test")
    )
    pairs = data["pairs"]
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in data["dropped"].items())
    lines = [
        f"Data      {pairs['raw']:,} records: {pairs['train']:,} train, {pairs['valid']:,} valid, "
        f"{pairs['test']:,} test, {pairs['dropped']:,} dropped"
        + (f" ({reasons})" if reasons else ""),
        f"Training  {train['steps']:,} steps in {train['seconds']:,.0f} s, "
        f"{train['tokens_per_second']:,} target tokens/s",
    ]
    for name, scores in test.items():
        first_line, *other_lines = _describe_scores(scores)
        lines += [f"Scores    {name}: {first_line}", *(f"{'':10}{line}" for line in other_lines)]
    if not test:
        lines.append("Scores    none: no test sentences are held out. See `split.test`.")
    return lines


def _describe_scores(scores: Json) -> list[str]:
    """The score without the sentences that a base model was trained on comes first."""
    overlap, lines = scores.get("base_overlap", {"known": True}), [_format_scores(scores)]
    if (seen_count := overlap.get("sentences")) and scores["unseen"]["sentences"]:
        lines = [
            f"{_format_scores(scores['unseen'])} that the base model was not trained on",
            f"With the {seen_count:,} that it was trained on: {lines[0]}",
        ]
    elif seen_count:
        lines = ["no held-out score: the base model was trained on every sentence", *lines]
    if not overlap["known"]:
        lines.append(
            "The base bundle does not record its training sentences, so pairloom cannot tell "
            "whether it was trained on these."
        )
    return [*lines, scores["signature"]]


def _format_scores(scores: Json) -> str:
    return (
        f"BLEU {scores['bleu']:.2f}, chrF {scores['chrf']:.2f} on {scores['sentences']:,} sentences"
    )
