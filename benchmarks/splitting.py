"""Overlong pairs that `lengths.overlong: split` keeps: python -m benchmarks.splitting

Needs $PAIRLOOM_MIRROR, with the Kyoto slice and NTREX.
"""

import tempfile
from pathlib import Path

from benchmarks.harness import (
    DATA_STAGES,
    enter_temporary_workspace,
    find_mirror_files,
    print_header,
    print_row,
    read_lines,
    run_stages,
    set_params,
)
from pipeline.audit.statistics import Audit
from pipeline.config.languages import Languages
from pipeline.config.load import load_section
from pipeline.sharding.parts import write_parts
from pipeline.sharding.settings import LengthSettings, ShardSettings
from pipeline.storage.files import write_text

_LENGTH_LIMITS = (32, 64, 128)


def main() -> None:
    ntrex = [
        *find_mirror_files("newstest2019-src.eng.txt"),
        *find_mirror_files("newstest2019-ref.fra.txt"),
    ]
    corpora = {
        "Kyoto en-ja": ("ja", find_mirror_files("kyoto-bds.en-ja.tsv.gz")),
        "NTREX en-fr": ("fr", ntrex),
        "NTREX, three lines joined": ("fr", [Path("joined.en"), Path("joined.fr")]),
    }
    print_header("Corpus", *(f"Limit {limit}" for limit in _LENGTH_LIMITS))
    for label, (target, files) in corpora.items():
        with enter_temporary_workspace("starter", {"languages.target": target, "downloads": {}}):
            for path, code in zip(ntrex, ("en", "fr"), strict=True):
                lines = read_lines(path)
                joined = (" ".join(lines[start : start + 3]) for start in range(0, len(lines), 3))
                write_text(Path(f"joined.{code}"), "\n".join(joined))
            set_params({"corpora": {"long": {"files": list(map(str, files)), "use": "train"}}})
            run_stages(DATA_STAGES[: DATA_STAGES.index("shard")])
            print_row(label, *map(_format_split_count, _LENGTH_LIMITS))


def _format_split_count(limit: int) -> str:
    lengths = LengthSettings(max_source=limit, max_target=limit, overlong="split")
    with tempfile.TemporaryDirectory() as name:
        write_parts(lengths, load_section(Languages, "languages"), Path(name))
        outcome = Audit.load(lengths, ShardSettings(), Path(name)).outcome
    return f"{outcome.split_mask.sum():,} of {(outcome.split_mask | outcome.dropped).sum():,}"


if __name__ == "__main__":
    main()
