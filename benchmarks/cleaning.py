"""The recall and false positives of cleaning: python -m benchmarks.cleaning --help

All but `catalogues` need $PAIRLOOM_MIRROR, with Multi30k's French files, ParaCrawl's human
evaluations and the corpora in clean_corpora.py. With $OPUSFILTER set to that program, `noise` runs
its rule filters on the same pairs.
"""

import gzip
import os
import random
import subprocess
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import pandas as pd
import typer
from ruamel.yaml import YAML

from benchmarks.clean_corpora import (
    Corpus,
    find_drops,
    read_catalogues,
    read_mirrored_corpora,
    sample_corpus,
)
from benchmarks.harness import (
    DATA_STAGES,
    MULTI30K,
    enter_temporary_workspace,
    find_mirror_files,
    print_header,
    print_row,
    read_lines,
    run_pipeline,
    run_stages,
    set_params,
    split_lines,
)
from pipeline.errors import UserError
from pipeline.storage import layout
from pipeline.storage.files import write_text

_MAX_DROP_RATE = 0.003
_FILTERS_OFF = {
    "copies": False, "broken_encoding": False, "min_letter_share": None, "max_word_length": None,
    "wrong_script": False, "max_length_ratio": None, "wrong_language": False, "misaligned": False,
}  # fmt: skip
_LABELS = {
    "V": "valid", "F": "free translation", "MT": "machine translation", "E": "translation error",
    "T": "wrong tokenization", "A": "misaligned", "L": "wrong language",
}  # fmt: skip


def _make_noisy_multi30k(seed: int = 1) -> pd.DataFrame:
    """Return the training pairs plus 30% noise: misaligned, copied and French in equal parts."""
    en, de, fr = (
        split_lines(gzip.decompress(find_mirror_files(f"train.{code}.gz")[0].read_bytes()).decode())
        for code in ("en", "de", "fr")
    )
    rng, count_per_kind = random.Random(seed), len(en) // 10
    rows = [("true", *pair) for pair in zip(en, de, strict=True)]
    rows += [("misaligned", rng.choice(en), rng.choice(de)) for _ in range(count_per_kind)]
    rows += [("copied", line, line) for line in rng.sample(en, count_per_kind)]
    rows += [
        ("wrong language", en[index], fr[index])
        for index in rng.sample(range(len(en)), count_per_kind)
    ]
    rng.shuffle(rows)
    return pd.DataFrame(rows, columns=["kind", "en", "de"])


def measure_noise(train: bool = True) -> None:
    """Removal rates of injected noise. With --no-train, only the data stages run."""
    pairs, bleu, removed = _make_noisy_multi30k(), {}, {}
    for label, changes in (("pairloom", {}), ("No filters", {"clean": _FILTERS_OFF})):
        with enter_temporary_workspace("multi30k-en-de", MULTI30K | changes):
            _write_sides(pairs)
            set_params({"corpora.train.files": ["noisy.en", "noisy.de"]})
            if train:
                bleu[label] = run_pipeline().test["bleu"]
            else:
                run_stages(DATA_STAGES)
            ledger = pd.read_parquet(layout.LEDGER).query("corpus == 'train'")
            removed[label] = (ledger["fate"] == "dropped").to_numpy()
    if program := os.environ.get("OPUSFILTER"):
        with enter_temporary_workspace("starter", {}):
            _write_sides(pairs)
            removed["OpusFilter"] = ~_run_opusfilter(program).to_numpy()
    kinds = ["true", "misaligned", "copied", "wrong language"]
    print_header("Cleaning", *(f"{kind} removed" for kind in kinds), "all noise removed", "BLEU")
    for label, removed_mask in removed.items():
        rates = [removed_mask[pairs["kind"] == kind].mean() for kind in kinds] + [
            removed_mask[pairs["kind"] != "true"].mean()
        ]
        print_row(label, *(f"{rate:.2%}" for rate in rates), bleu.get(label, "not trained"))


def _write_sides(pairs: pd.DataFrame) -> None:
    for code in ("en", "de"):
        write_text(Path(f"noisy.{code}"), "".join(f"{line}\n" for line in pairs[code]))


def _run_opusfilter(program: str) -> pd.Series:
    """Return the mask of pairs that pass OpusFilter's basic rules and those for these errors."""
    filters = [
        {"LengthFilter": {"unit": "word", "min_length": 1, "max_length": 100}},
        {"LengthRatioFilter": {"unit": "char", "threshold": 3}},
        {"LongWordFilter": {"threshold": 40}},
        {"CharacterScoreFilter": {"scripts": ["Latin", "Latin"], "thresholds": [0.9, 0.9]}},
        {"SimilarityFilter": {}},
        {"TerminalPunctuationFilter": {}},
        {"NonZeroNumeralsFilter": {}},
    ]
    sides = {"inputs": ["noisy.en", "noisy.de"], "outputs": ["kept.en", "kept.de"]}
    YAML().dump(
        {"steps": [{"type": "filter", "parameters": sides | {"filters": filters}}]},
        Path("opus.yaml"),
    )
    subprocess.run([program, "opus.yaml"], check=True, capture_output=True)

    def read_pairs(stem: str) -> pd.Series:
        en, de = (read_lines(Path(f"{stem}.{code}")) for code in ("en", "de"))
        return pd.Series([(a.strip(), b.strip()) for a, b in zip(en, de, strict=True)])

    return read_pairs("noisy").isin(set(read_pairs("kept")))


def measure_paracrawl() -> None:
    """Drop rates by human label, over all releases except v6-2, which repeats v6."""
    rates = {}
    for target in ("de", "fr"):
        files = [
            path for path in find_mirror_files(f"sorted.en-{target}") if path.parent.name != "v6-2"
        ]
        corpora = {
            path.parent.name: {"files": [str(path)], "columns": [3, 4], "use": "train"}
            for path in files
        }
        with enter_temporary_workspace(
            "starter", {"languages.target": target, "downloads": {}, "corpora": corpora}
        ):
            run_stages(DATA_STAGES)
            ledger = pd.read_parquet(layout.LEDGER)
        labels = [
            next(
                cell for cell in line.split(b"\t")[4:] if cell.decode(errors="replace") in _LABELS
            ).decode()
            for path in files
            for line in path.read_bytes().split(b"\n")[:-1]
        ]
        dropped = ledger["reason"].notna() & (ledger["reason"] != "duplicate")
        rates[target] = dropped.groupby(labels).agg(["mean", "size"])
    print_header("Label", "en-de dropped", "of", "en-fr dropped", "of")
    for label, description in _LABELS.items():
        cells = [
            (f"{table['mean'][label]:.1%}", int(table["size"][label])) for table in rates.values()
        ]
        print_row(description, *cells[0], *cells[1])


def measure_corpora() -> None:
    """Drop rates on the clean corpora of the mirror, whole and sampled."""
    results = _measure_drop_rates(read_mirrored_corpora())
    _print_corpora(results[results["size"] == "whole"])
    _print_summary(results)


def measure_catalogues(held_out: bool = True, stride: int = 1, offset: int = 0) -> None:
    """Drop rates on every stride-th gettext catalogue of the held-out or development locales."""
    results = _measure_drop_rates(islice(read_catalogues(held_out), offset, None, stride))
    print(f"{results['target'].nunique()} languages")
    _print_summary(results)


def _measure_drop_rates(clean_corpora: Iterable[Corpus]) -> pd.DataFrame:
    rows = []
    for corpus in clean_corpora:
        for sample in (corpus, *sample_corpus(corpus)):
            try:
                reasons = find_drops(sample)["reason"].value_counts()
                drop_count = int(reasons.sum())
                details = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
            except UserError as error:
                drop_count, details = len(sample.pairs), f"stopped: {error}"
            size = "whole" if sample is corpus else f"{len(sample.pairs):,}"
            rows.append((corpus.name, corpus.target, size, len(sample.pairs), drop_count, details))
    results = pd.DataFrame(rows, columns=["name", "target", "size", "pairs", "dropped", "details"])
    return results.assign(failed=results["dropped"] > _MAX_DROP_RATE * results["pairs"])


def _print_summary(results: pd.DataFrame) -> None:
    print_header("Size", "Corpora", f"Over {_MAX_DROP_RATE:.1%}", "Pairs", "Dropped")
    for size, group in results.groupby("size", sort=False):
        counts = (int(group[column].sum()) for column in ("failed", "pairs", "dropped"))
        print_row(size, len(group), *counts)
    if results["failed"].any():
        _print_corpora(results[results["failed"]])


def _print_corpora(results: pd.DataFrame) -> None:
    print_header("Corpus", "Pairs", "Dropped", "Reasons")
    for row in results.to_dict("records"):
        print_row(row["name"], row["pairs"], f"{row['dropped'] / row['pairs']:.2%}", row["details"])


if __name__ == "__main__":
    app = typer.Typer(add_completion=False)
    app.command("noise")(measure_noise)
    app.command("paracrawl")(measure_paracrawl)
    app.command("corpora")(measure_corpora)
    app.command("catalogues")(measure_catalogues)
    app()
