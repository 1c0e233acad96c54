"""A comparison as sections of tables, ending in a verdict."""

from pipeline.comparison.compare import Comparison, SetComparison
from pipeline.evaluation.bootstrap import METRIC_LABELS, Difference
from pipeline.reporting.document import (
    Cell,
    Document,
    Section,
    Table,
    Text,
    format_count,
    format_setting,
)

_MIN_VERDICT_SENTENCES = 30
_SCORE_HEADERS = ["A", "B", "B - A", "95% interval", "p"]


def build_compare_document(comparison: Comparison, example_count: int) -> Document:
    """Build the comparison, with `example_count` improved and regressed sentences per set."""
    a, b = comparison.a, comparison.b
    sections = [
        _build_changes_section("Settings that differ", "Setting", comparison.settings),
        _build_changes_section("Data metrics that differ", "Metric", comparison.data),
    ]
    language_codes = a.settings.languages.source, a.settings.languages.target
    for name, result in comparison.sets.items():
        sections += [
            _build_scores_section(name, result),
            _build_examples_section(name, result, language_codes, example_count),
        ]
    findings = []
    if not comparison.settings:
        findings.append("The settings are the same.")
    findings += [
        f"A base bundle was trained on {format_count(result.seen_count, 'sentence')} of {name}, "
        "which favors the run that was fine-tuned from it. See `unseen` in its test.json."
        for name, result in comparison.sets.items()
        if result.seen_count
    ]
    if comparison.sets:
        findings.append("The intervals cover the choice of test sentences, not of training seed.")
    return Document(f"A: {a.name}, B: {b.name}", [*findings, format_verdict(comparison)], sections)


def format_verdict(comparison: Comparison) -> str:
    """Return a one-sentence verdict on all test sets, by BLEU and chrF."""
    name_a, name_b = comparison.a.name, comparison.b.name
    clauses = [
        f"on {name}, {_format_set_verdict(result, name_a, name_b)}"
        for name, result in comparison.sets.items()
    ]
    clauses += [
        f"on {name}, there is no verdict, because {reason}"
        for name, reason in comparison.incomparable.items()
    ]
    sentence = "; ".join(clauses) or "there is no verdict, because neither run has a test set"
    return f"{sentence[0].upper()}{sentence[1:]}."


def _format_set_verdict(result: SetComparison, name_a: str, name_b: str) -> str:
    if result.sentences["output_a"].equals(result.sentences["output_b"]):
        return f"{name_b} and {name_a} give identical translations"
    scores = {METRIC_LABELS[metric]: result.scores[metric] for metric in ("bleu", "chrf")}
    statistics = "; ".join(
        f"{difference.difference:+.2f} {label}, 95% interval {_format_interval(difference)}, "
        f"p = {difference.p_value:.3f}"
        for label, difference in scores.items()
    )
    directions = {
        label: "better" if difference.difference > 0 else "worse"
        for label, difference in scores.items()
        if difference.is_clear
    }
    if len(result.sentences) < _MIN_VERDICT_SENTENCES:
        sentence_count = format_count(len(result.sentences), "sentence")
        verdict = f"{sentence_count} cannot distinguish {name_b} from {name_a}"
    elif len(set(directions.values())) > 1:
        verdict = f"the metrics disagree: {name_b} is {directions['BLEU']} by BLEU and "
        verdict += f"{directions['chrF']} by chrF"
    elif directions:
        (label, direction), *others = directions.items()
        qualifier = "" if others else f" by {label} alone"
        verdict = f"{name_b} is {direction} than {name_a}{qualifier}"
    elif borderline := [label for label, difference in scores.items() if difference.is_borderline]:
        verdict = (
            f"the difference between {name_b} and {name_a} is borderline, as the p-value and "
            f"the interval of {' and '.join(borderline)} disagree"
        )
    else:
        verdict = f"there is no clear difference between {name_b} and {name_a}"
    return f"{verdict} ({statistics})"


def _format_interval(difference: Difference) -> str:
    return f"{difference.interval[0]:+.2f} to {difference.interval[1]:+.2f}"


def _build_changes_section(
    title: str, column: str, changes: dict[str, tuple[object, object]]
) -> Section:
    rows: list[list[Cell]] = [[key, *map(_format_value, values)] for key, values in changes.items()]
    return Section(title, "" if rows else "Nothing differs.", [Table([column, "A", "B"], rows)])


def _format_value(value: object) -> Cell:
    if type(value) is int:
        return value
    return f"{value:.3g}" if type(value) is float else format_setting(value)


def _build_scores_section(name: str, result: SetComparison) -> Section:
    shared_count = len(result.sentences)
    note = f"{format_count(shared_count, 'sentence')}."
    if result.sizes != (shared_count, shared_count):
        note = (
            f"The test sets only overlap: A has {result.sizes[0]:,} sentences and B has "
            f"{result.sizes[1]:,}. These scores are for the {shared_count:,} held out in both."
        )
    if result.rescored:
        note += " Their references differ, so each is scored against those of both."
    overall_rows = [
        [METRIC_LABELS[metric], *_format_difference(difference)]
        for metric, difference in result.scores.items()
    ]
    length_rows: list[list[Cell]] = [
        [label, sentence_count, *_format_difference(difference)]
        for label, (sentence_count, difference) in result.by_length.items()
    ]
    tables = [
        Table(["Metric", *_SCORE_HEADERS], overall_rows),
        Table(
            ["Source tokens", "Sentences", *_SCORE_HEADERS],
            length_rows,
            "BLEU by length, in A's tokens",
        ),
    ]
    note += f" `{result.signature}`"
    return Section(
        f"Scores on {name}",
        note + (" For TER, lower is better." if "ter" in result.scores else ""),
        tables,
    )


def _format_difference(difference: Difference) -> list[str]:
    scores = [f"{difference.a:.2f}", f"{difference.b:.2f}", f"{difference.difference:+.2f}"]
    return [*scores, _format_interval(difference), f"{difference.p_value:.3f}"]


def _build_examples_section(
    name: str, result: SetComparison, language_codes: tuple[str, str], example_count: int
) -> Section:
    ranked = result.sentences
    examples_by_caption = {
        "Largest gains": ranked[ranked["gain"] > 0][::-1],
        "Largest losses": ranked[ranked["gain"] < 0],
    }
    tables = []
    for caption, frame in examples_by_caption.items():
        rows: list[list[Cell]] = [
            [
                f"{row['gain']:+.0f}",
                Text(row["source"], language=language_codes[0]),
                *(
                    Text(row[column], language=language_codes[1])
                    for column in ("reference", "output_a", "output_b")
                ),
            ]
            for row in frame.head(example_count).to_dict("records")
        ]
        tables.append(Table(["chrF", "Source", "Reference", "A", "B"], rows, caption))
    return Section(f"Sentences of {name} that changed most", tables=tables)
