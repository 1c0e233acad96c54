"""Validation and test sets: sources and their references, exactly as the corpus has them."""

from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import pyarrow as pa

from pipeline.storage import partitions
from pipeline.storage.files import write_json

# Per source. sacreBLEU's command needs a file of the whole set for each reference index.
MAX_REFERENCES = 256
_SCHEMA = pa.schema({"source": pa.string(), "references": pa.list_(pa.string())})


@dataclass(frozen=True)
class HeldOutSet:
    sources: list[str]
    references: list[list[str]]  # for each source, from 1 to MAX_REFERENCES

    def make_reference_streams(self) -> list[list[str | None]]:
        """Return a list per reference index, as sacreBLEU expects, with None for missing ones."""
        return [list(stream) for stream in zip_longest(*self.references)]


def write_held_out_sets(sets: dict[str, HeldOutSet], directory: Path) -> None:
    """Write each of `sets` to `directory` as <name>.parquet."""
    # DVC does not restore an empty directory, and later stages depend on this one.
    write_json(directory / "_sets.json", {"names": list(sets)})
    for name, held_out in sets.items():
        table = pa.table([held_out.sources, held_out.references], schema=_SCHEMA)
        partitions.write_table(table, directory / f"{name}.parquet")


def read_held_out_sets(directory: Path) -> dict[str, HeldOutSet]:
    tables = {
        Path(name).stem: partitions.read_table(directory / name)
        for name in partitions.list_names(directory)
    }
    return {
        name: HeldOutSet(table["source"].to_pylist(), table["references"].to_pylist())
        for name, table in tables.items()
    }


def join_lines(text: str) -> str:
    return " ".join(text.splitlines())
