"""Input over a limit is rejected quickly, in bounded memory, with the limit and the value."""

import gzip
import io
import json
import os
import struct
import subprocess
import sys
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.corpus_files import create_workbook, create_zip
from support.imports import ROOT
from support.reading import ingest_files, list_kept_pairs

from pipeline.corpus import limits
from pipeline.corpus.formats import json_records
from pipeline.errors import UserError

UNIT = "<tu><tuv xml:lang='en'><seg>{}</seg></tuv><tuv xml:lang='fr'><seg>x</seg></tuv></tu>"
MEGABYTE = 10**6
# RLIMIT_DATA counts allocations. RLIMIT_AS would also count the address space that Arrow reserves.
LIMITED_INGEST_SCRIPT = """
import resource, runpy, sys
resource.setrlimit(resource.RLIMIT_DATA, (1536 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
sys.argv[1:] = ["own"]
runpy.run_module("stages.ingest", run_name="__main__")
"""


def run_ingest_with_resource_limits(workspace, name):
    workspace.set_params(corpora={"own": {"files": [name]}})
    return subprocess.run(
        [sys.executable, "-c", LIMITED_INGEST_SCRIPT],
        cwd=workspace.root,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=60,
    )


def create_parquet(column, **options):
    stream = io.BytesIO()
    options |= {"compression": "zstd", "store_schema": False, "write_statistics": False}
    pq.write_table(pa.table({"en": column, "fr": column}), stream, row_group_size=10**8, **options)
    return stream.getvalue()


def repeat_value(value, indices):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int32()), [value])


def create_overlapping_mo(entry_count, length):
    table = struct.pack("<2I", length, 28 + 8 * entry_count) * entry_count
    return struct.pack("<7I", 0x950412DE, 0, entry_count, 28, 28, 0, 0) + table + b"a" * length


def create_entity_bomb():
    entities = "".join(f"<!ENTITY e{index + 1} '{f'&e{index};' * 10}'>" for index in range(9))
    return f"<!DOCTYPE tmx [<!ENTITY e0 'aaaaaaaaaa'>{entities}]><tmx>{UNIT.format('&e9;')}</tmx>"


def create_nested_zips():
    inner = create_zip({"a.tsv": "a\tx\n" * (5 * MEGABYTE)})
    return create_zip({f"{index}.zip": inner for index in range(100)})


SHARED_ROW = '<row><c t="s"><v>0</v></c><c t="s"><v>0</v></c></row>'
BOMBS = {
    "dictionary.parquet": lambda: create_parquet(repeat_value("a" * MEGABYTE, [0] * 20_000)),
    "null-first.parquet": lambda: create_parquet(
        repeat_value("a" * MEGABYTE, [None] + [0] * 20_000)
    ),
    "strings.xlsx": lambda: create_workbook(SHARED_ROW * 20_000, ["a" * MEGABYTE]),
    "wide.xlsx": lambda: create_workbook(
        '<row><c><v>1</v></c><c><v>2</v></c></row><row><c r="XFD2"><v>1</v></c></row>' * 100_000
    ),
    "overlap.mo": lambda: create_overlapping_mo(20_000, 500_000),
    "entities.tmx": create_entity_bomb,
    "nested.zip": create_nested_zips,
    "members.tsv.gz": lambda: gzip.compress(b"a\tx\n" * MEGABYTE) * 1000,
}


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA is enforced on Linux")
@pytest.mark.parametrize("name", BOMBS)
def test_decompression_bomb_is_rejected_under_memory_limit(workspace, name):
    result = run_ingest_with_resource_limits(workspace, workspace.write_file(name, BOMBS[name]()))
    assert result.stderr.startswith(f"error: {name}")
    assert "over the limit of" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="uses resource limits")
def test_more_archives_than_descriptors_are_read(workspace):
    for index in range(100):
        inner = create_zip({"a.tsv": f"inner {index}\tx\n"})
        workspace.write_file(f"zips/{index}.zip", create_zip({"a.tsv": "a\tx\n", "b.zip": inner}))
    result = run_ingest_with_resource_limits(workspace, "zips")
    assert result.stdout == "own: 200 records\n", result.stderr


def nest_zips(depth):
    return create_zip({"a.zip": nest_zips(depth - 1)} if depth > 1 else {"a.tsv": "a\tx\n"})


def nest_json(depth):
    return '{"en": "a", "fr": "x", "z": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


def nest_xml(depth):
    return f"<tmx>{UNIT.format('<hi>' * (depth - 4) + 'a' + '</hi>' * (depth - 4))}</tmx>"


SEGMENT_LIMIT = limits.MAX_SEGMENT_CHARACTERS
BOUNDARIES = {
    "a.zip": (nest_zips, 4),
    "a.json": (nest_json, 1000),
    "a.jsonl": (nest_json, 1000),
    "deep.tmx": (nest_xml, 256),
    "elements.tmx": (lambda size: f"<tmx>{UNIT.format('a' + '<hi/>' * (size - 4))}</tmx>", 100_000),
    "note.tmx": (
        lambda size: (
            "<tmx>" + UNIT.format("a").replace("<tu>", f"<tu>{' ' * (size - 2)}") + "</tmx>"
        ),
        10_000_000,
    ),
    "a.tsv": (lambda size: "é" * (size - 2) + "\tx\n", SEGMENT_LIMIT),
    "long.tmx": (lambda size: f"<tmx>{UNIT.format('é' * size)}</tmx>", SEGMENT_LIMIT),
    "long.json": (lambda size: json.dumps([{"en": "a" * size, "fr": "x"}]), SEGMENT_LIMIT),
    "long.parquet": (lambda size: create_parquet(["é" * size]), SEGMENT_LIMIT),
    "long.po": (
        lambda size: f'msgid "{"a" * 99}"\n"{"a" * (size - 99)}"\nmsgstr "x"\n',
        SEGMENT_LIMIT,
    ),
    "long.xlsx": (lambda size: create_workbook(SHARED_ROW, ["a" * size]), SEGMENT_LIMIT),
}


@pytest.mark.parametrize("name", BOUNDARIES)
def test_documented_limit_is_exact(workspace, name):
    create_content, limit = BOUNDARIES[name]
    assert len(list_kept_pairs(ingest_files(workspace, {name: create_content(limit)}))) == 1
    with pytest.raises(UserError, match=f"at least {limit + 1:,}, over the limit of {limit:,}"):
        ingest_files(workspace, {name: create_content(limit + 1)})
    assert f"{limit:,}" in (ROOT / "docs/corpora.md").read_text("utf-8")


def create_tar(entry_count):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for index in range(entry_count):
            archive.addfile(tarfile.TarInfo(f"{index}.tsv"), io.BytesIO())
    return stream.getvalue()


SCALED_CASES = {
    "many.zip": (
        lambda: create_zip({f"{index}.tsv": "" for index in range(60)}),
        "number of files",
    ),
    "many.tar": (lambda: create_tar(60), "number of files"),
    "rows.parquet": (lambda: create_parquet(repeat_value("a", [0] * 20_000)), "number of records"),
    "rows.tsv.gz": (lambda: gzip.compress(b"\n" * 20_000), "number of records"),
    "values.json.gz": (lambda: gzip.compress(b"[" + b"[]," * 20_000), "number of JSON values"),
    "delta.parquet": (
        lambda: create_parquet(
            ["a" * 10_000] * 500, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
        ),
        "decoded text",
    ),
    "plain.parquet": (
        lambda: create_parquet(["a" * 10_000] * 500, use_dictionary=False),
        "unpacked size",
    ),
    "streams.zip": (
        lambda: create_zip(
            {f"{index}.tsv.gz": gzip.compress(b"a" * 500_000) for index in range(9)},
            zipfile.ZIP_STORED,
        ),
        "unpacked size",
    ),
    "large.json": (lambda: "[" + " " * 200_000 + "]", "characters in a JSON document"),
}


@pytest.mark.parametrize("name", SCALED_CASES)
def test_totals_are_limited_over_the_whole_corpus(workspace, monkeypatch, name):
    monkeypatch.setattr(limits, "MIN_BYTE_LIMIT", 1 << 20)
    monkeypatch.setattr(limits, "MIN_RECORD_LIMIT", 10_000)
    monkeypatch.setattr(limits, "MAX_FILE_COUNT", 50)
    monkeypatch.setattr(json_records, "MAX_DOCUMENT_CHARACTERS", 100_000)
    create_content, quantity = SCALED_CASES[name]
    with pytest.raises(UserError, match=f"{quantity}.* is at least [0-9,]+, over the limit of"):
        ingest_files(workspace, {name: create_content()})


def test_sparse_sheet_is_read_without_expansion(workspace):
    last_row = '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'
    records = ingest_files(workspace, {"a.xlsx": create_workbook(SHARED_ROW + last_row, ["text"])})
    assert records.file_line.tolist() == [1, 1048576]
