"""Compare two runs on the test sentences that both held out, with paired bootstrap tests."""

import re
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.comparison.runs import Run
from pipeline.evaluation.bootstrap import (
    Difference,
    Floats,
    compute_sentence_scores,
    create_metrics,
    run_paired_bootstrap,
)
from pipeline.evaluation.scored_text import ScoredText
from pipeline.evaluation.scores import make_length_bins
from pipeline.metrics.scorer import compute_statistics
from pipeline.storage.files import Json, flatten_keys
from pipeline.text.sentence_keys import compute_source_keys


@dataclass(frozen=True)
class SetComparison:
    """The comparison on one test set, restricted to the sentences that both runs have."""

    sizes: tuple[int, int]  # the sentence counts of runs A and B
    rescored: bool  # against the references of both runs, since those differ
    seen_count: int  # sentences that the base bundle of either run was trained on
    signature: str
    scores: dict[str, Difference]
    by_length: dict[str, tuple[int, Difference]]  # sentence count and BLEU, by length bin
    sentences: pd.DataFrame  # source, reference, output_a, output_b, and `gain` in chrF


@dataclass(frozen=True)
class Comparison:
    """Runs `a` and `b`. `settings` and `data` map each key that differs to both values."""

    a: Run
    b: Run
    settings: dict[str, tuple[object, object]]
    data: dict[str, tuple[object, object]]
    sets: dict[str, SetComparison]
    incomparable: dict[str, str]  # for each test set without a verdict, the reason

    def to_json(self) -> Json:
        """Return the output of `pairloom compare --json`."""
        sets = {
            name: {metric: asdict(difference) for metric, difference in result.scores.items()}
            | {
                "sentences": len(result.sentences),
                "signature": result.signature,
                "bleu_by_length": {
                    label: {"sentences": sentence_count} | asdict(difference)
                    for label, (sentence_count, difference) in result.by_length.items()
                },
            }
            for name, result in self.sets.items()
        }
        return sets | {name: {"incomparable": reason} for name, reason in self.incomparable.items()}


def compare_runs(a: Run, b: Run) -> Comparison:
    """Compare `b` with the baseline `a` on every test set that either has."""
    sets, incomparable = {}, {}
    for name in a.test | b.test:
        if reason := _find_incomparable_reason(name, a, b):
            incomparable[name] = reason
        elif (shared := _join_shared_sentences(a.sentences[name], b.sentences[name])).empty:
            incomparable[name] = "the two runs hold out no sentence in common"
        else:
            sets[name] = _compare_set(name, a, b, shared)
    settings = _find_differences(a.resolve_settings(), b.resolve_settings())
    data = _find_differences(flatten_keys(a.data), flatten_keys(b.data), default=0)
    return Comparison(a, b, settings, data, sets, incomparable)


def _find_differences(a: Json, b: Json, default: object = None) -> dict[str, tuple[object, object]]:
    pairs = {key: (a.get(key, default), b.get(key, default)) for key in a | b}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _find_incomparable_reason(name: str, a: Run, b: Run) -> str | None:
    if name not in a.test or name not in b.test:
        return f"only {a.name if name in a.test else b.name} has this test set"
    if a.settings.languages != b.settings.languages:
        return "the runs translate between different languages"
    signatures = [run.test[name]["signature"] for run in (a, b)]
    # Added data can bring more references. Both runs are then scored against all of them.
    if len({re.sub(r"nrefs:\w+", "", signature) for signature in signatures}) > 1:
        return f"the BLEU signatures differ ({' and '.join(signatures)})"
    return None


def _join_shared_sentences(a: pa.Table, b: pa.Table) -> pd.DataFrame:
    frames: list[pd.DataFrame] = []
    for table in (a, b):
        frame = table.to_pandas().assign(key=compute_source_keys(table["source"]))
        frames.append(frame.assign(repeat=frame.groupby("key").cumcount()))
    return frames[0].merge(frames[1], on=["key", "repeat"], suffixes=("_a", "_b"))


def _compare_set(name: str, a: Run, b: Run, shared: pd.DataFrame) -> SetComparison:
    sizes = len(a.sentences[name]), len(b.sentences[name])
    references_a, references_b = [
        [list(row) for row in shared[f"references_{side}"]] for side in "ab"
    ]
    references = [
        list(dict.fromkeys(texts_a + texts_b))
        for texts_a, texts_b in zip(references_a, references_b, strict=True)
    ]
    references_differ = references_a != references_b
    # A 0.3.0 run has no `hypothesis` column: its statistics are of unnormalized text.
    reusable = (
        not references_differ
        and a.test[name]["signature"] == b.test[name]["signature"]
        and all("hypothesis" in run.sentences[name].column_names for run in (a, b))
    )
    language, settings = a.settings.languages.target, a.settings.evaluate
    metrics = create_metrics(language, settings)

    def load_statistics(key: str, side: str) -> Floats:
        if reusable:
            return np.stack(shared[f"{key}_{side}"].tolist())
        outputs = shared[f"output_{side}"]
        text = ScoredText.from_outputs(outputs, references, language, settings.lowercase)
        return compute_statistics(metrics[key], text.hypotheses, text.references)

    statistics = {
        key: (load_statistics(key, "a"), load_statistics(key, "b"))
        for key in metrics
        if key in b.test[name]
    }
    by_length = {
        length_bin.label: (
            int(length_bin.row_mask.sum()),
            run_paired_bootstrap(
                metrics["bleu"], *(side[length_bin.row_mask] for side in statistics["bleu"])
            ),
        )
        for length_bin in make_length_bins(shared["src_len_a"].to_numpy())
    }
    chrf_a, chrf_b = (compute_sentence_scores(metrics["chrf"], side) for side in statistics["chrf"])
    sentences = shared[["output_a", "output_b"]].assign(
        source=shared["source_a"], reference=[row[0] for row in references], gain=chrf_b - chrf_a
    )
    signature = a.test[name]["signature"] if reusable else str(metrics["bleu"].get_signature())
    scores = {key: run_paired_bootstrap(metrics[key], *sides) for key, sides in statistics.items()}
    return SetComparison(
        sizes,
        references_differ,
        int(shared.filter(like="seen_by_base").any(axis="columns").sum()),
        signature,
        scores,
        by_length,
        sentences.sort_values("gain", kind="stable"),
    )
