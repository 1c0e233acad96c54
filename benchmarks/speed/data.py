"""The rows that time the data stages on a million pairs. pairloom's times include start-up."""

import contextlib
import shutil
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceProcessor

from benchmarks.corpora import use_large_corpus
from benchmarks.harness import enter_temporary_workspace, run_stages, set_params
from benchmarks.peers.environment import get_peer_executable
from benchmarks.process import ROOT, measure_command, measure_module
from benchmarks.speed.comparison import Comparison
from pipeline.storage import layout, partitions
from pipeline.storage.partitions import has_fate

_PAIR_COUNT = 1_000_000
# As in opusfilter.yaml: duplicates, empty sides, length ratio, long words and script.
_OPUSFILTER_EQUIVALENT_SETTINGS = {
    "max_word_length": 40,
    "min_letter_share": None,
    **dict.fromkeys(("copies", "broken_encoding", "wrong_language", "misaligned"), False),
    "check_corpora": False,
}
_CACHE_DIRECTORY = tempfile.TemporaryDirectory()


def measure_cleaning() -> list[Comparison]:
    with contextlib.chdir(_get_cached_workspace()):
        settings = ROOT / "benchmarks/peers/opusfilter.yaml"
        peer = measure_command(
            [get_peer_executable("opusfilter"), "--n-jobs", 2, "--overwrite", settings]
        )
        runs = [
            measure_module(f"stages.{stage}", "large") for stage in ("ingest", "split", "clean")
        ]
        fates = partitions.read_tables(layout.CLEAN / "fates", ["fate"])
        details = {
            "kept": int(has_fate(fates, "train").sum()),
            "peer_kept": Path("filtered.en").read_bytes().count(b"\n"),
            "stage_seconds": [round(run.seconds, 2) for run in runs],
        }
    seconds, peak_mib = sum(run.seconds for run in runs), max(run.peak_mib for run in runs)
    case = "`ingest`, `split` and `clean`"
    return [
        Comparison(case, "s", seconds, peer.seconds, 6, peak_mib, peer.peak_mib, details=details)
    ]


def measure_encoding() -> list[Comparison]:
    """Time the whole `encode` stage, with file I/O, against SentencePiece on text in memory."""
    with contextlib.chdir(_get_cached_workspace()):
        run_stages(["ingest", "split", "clean", "vocab"])
        ours = measure_module("stages.encode")
        train_mask = has_fate(partitions.read_tables(layout.CLEAN / "fates", ["fate"]), "train")
        text = partitions.read_tables(layout.CLEAN / "text").filter(train_mask)
        peer, seconds = SentencePieceProcessor(str(layout.VOCAB / "source.model")), 0.0
        for side in ("src", "tgt"):
            lines, start_time = text[side].to_pylist(), time.perf_counter()
            rows = peer.encode(lines, add_eos=True, num_threads=2, out_type="numpy")
            seconds += time.perf_counter() - start_time
            ids = partitions.read_tables(layout.ENCODED, [f"{side}_ids"]).column(0).combine_chunks()
            if not np.array_equal(ids.flatten(), np.concatenate(rows)):
                raise SystemExit(f"The {side} ids differ from SentencePiece's.")
    return [
        Comparison(f"{len(text):,} distinct pairs", "s", ours.seconds, seconds, 4, ours.peak_mib)
    ]


@cache
def _get_cached_workspace() -> Path:
    with enter_temporary_workspace("tatoeba-en-fr", {}):
        use_large_corpus(_PAIR_COUNT, use="train")
        set_params({"clean": _OPUSFILTER_EQUIVALENT_SETTINGS})
        return Path(shutil.copytree(".", Path(_CACHE_DIRECTORY.name) / "large"))
