"""Large corpora for timing. Each pair joins one to four Tatoeba pairs."""

import zipfile
from pathlib import Path

import numpy as np

from benchmarks.harness import run_stages, set_params

CORPUS_FILES = [Path("large.en"), Path("large.fr")]
_CHUNK_PAIR_COUNT = 100_000


def use_large_corpus(pair_count: int, use: str) -> None:
    """In a `tatoeba-en-fr` workspace, write `pair_count` pairs as the only corpus, `large`."""
    run_stages(["guard", "base", "download"])
    with zipfile.ZipFile("data/downloads/tatoeba/fra-eng.zip") as archive:
        pairs = [line.split(b"\t") for line in archive.read("fra-eng/fra.txt").splitlines()]
    for side, path in enumerate(CORPUS_FILES):
        rng = np.random.default_rng(0)
        with path.open("wb") as file:
            for start in range(0, pair_count, _CHUNK_PAIR_COUNT):
                chunk_size = min(_CHUNK_PAIR_COUNT, pair_count - start)
                index_rows = rng.integers(len(pairs), size=(chunk_size, 4)).tolist()
                join_counts = rng.integers(1, 5, chunk_size).tolist()
                for indices, join_count in zip(index_rows, join_counts, strict=True):
                    sentences = [pairs[index][side] for index in indices[:join_count]]
                    file.write(b" ".join(sentences) + b"\n")
    set_params(
        {"downloads": {}, "corpora": {"large": {"files": list(map(str, CORPUS_FILES)), "use": use}}}
    )
    run_stages(["guard"])
