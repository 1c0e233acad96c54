"""Time the data stages and commands on large corpora: python -m benchmarks.large [MILLIONS ...]"""

import shutil
import sys

from benchmarks.corpora import use_large_corpus
from benchmarks.harness import DATA_STAGES, enter_temporary_workspace, print_header, print_row
from benchmarks.process import measure_module
from pipeline.storage import layout

_COMMANDS = (
    ["audit", "--max-len", "30"],
    ["why", "large:900000"],
    ["why", "I lost my umbrella"],
)


def main() -> None:
    for millions in map(int, sys.argv[1:] or ["1", "10"]):
        with enter_temporary_workspace(
            "tatoeba-en-fr", {"train": {"max_steps": 1, "validations": 1}}
        ):
            use_large_corpus(millions * 1_000_000, use="split")
            print_header(f"{millions} million pairs", "Seconds", "Peak MiB")
            for stage in DATA_STAGES[DATA_STAGES.index("ingest") :]:
                _time_module(f"`{stage}`", f"stages.{stage}", "large")
            for command in _COMMANDS:
                _time_module(f"`pairloom {' '.join(command)}`", "pipeline.cli", *command)
            # Skip validation, which for an untrained model takes longer than everything else.
            shutil.rmtree(layout.HELD_OUT / "valid")
            (layout.HELD_OUT / "valid").mkdir()
            _time_module("`train`, one step", "stages.train")


def _time_module(label: str, *arguments: str) -> None:
    run = measure_module(*arguments)
    print_row(label, f"{run.seconds:.1f}", run.peak_mib)


if __name__ == "__main__":
    main()
