"""Time one model on test sentences: python -m benchmarks.speed.translate MODEL_DIRECTORY"""

import json
import sys
import time
from bisect import bisect
from itertools import accumulate

from benchmarks.harness import read_held_out_set
from pipeline import Translator
from pipeline.models import threads  # noqa: F401
from pipeline.storage.heldout import HeldOutSet
from pipeline.storage.process import run_without_pandas

BEAM_SIZE, _MAX_SENTENCES, _MAX_CHARACTERS = 4, 1000, 65_000


def read_test_sentences() -> HeldOutSet:
    """Return the first test sentences, up to `_MAX_SENTENCES` and `_MAX_CHARACTERS` in total."""
    test_set = read_held_out_set("test")
    sentence_count = bisect(
        [*accumulate(map(len, test_set.sources[:_MAX_SENTENCES]))], _MAX_CHARACTERS
    )
    return HeldOutSet(test_set.sources[:sentence_count], test_set.references[:sentence_count])


def main() -> None:
    lines = read_test_sentences().sources
    translator, start_time = Translator.load(sys.argv[1]), time.perf_counter()
    texts = translator.translate(lines, beam=BEAM_SIZE)
    print(json.dumps({"texts": texts, "seconds": time.perf_counter() - start_time}))


if __name__ == "__main__":
    run_without_pandas(main)  # as `pairloom translate` does
