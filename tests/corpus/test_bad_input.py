"""A malformed row never shifts other rows, and an invalid file raises an error that names it."""

import gzip
import io
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.corpora import format_tsv, make_toy_pairs
from support.corpus_files import create_zip
from support.reading import ingest_files, list_kept_pairs
from support.workspace import Workspace

from pipeline.corpus import lines
from pipeline.errors import UserError

TSV = format_tsv(make_toy_pairs(200))
UNIT = "<tu><tuv xml:lang='en'><seg>{}</seg></tuv><tuv xml:lang='fr'><seg>x</seg></tuv></tu>"


def create_dotted_zip(**files):
    """A zip archive of `files`, with each `_` in a name replaced by `.`."""
    return create_zip({name.replace("_", "."): content for name, content in files.items()})


def create_tar_truncated_in_header():
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name in ("a.tsv", "b.tsv"):
            entry = tarfile.TarInfo(name)
            entry.size = 4
            archive.addfile(entry, io.BytesIO(b"a\tx\n"))
    return stream.getvalue()[:1100]


@pytest.mark.parametrize("separator", ["\r", "\u2028", "\x85", "\x0c"])
def test_only_line_feed_terminates_row(workspace, separator):
    assert list_kept_pairs(
        ingest_files(workspace, {"S": f"a{separator}b\nc\n", "T": "x\ny\n"})
    ) == [
        (f"a{separator}b", "x"),
        ("c", "y"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        '"Go\tVa\nRun\tCours\nStop"\tHalte\n',
        "zero\tnull\nNone\tNA\n007\t1.0\n",
        '"Hi."\t"Salut."\na\tb\n',
    ],
)
def test_quotes_and_null_are_text(workspace, text):
    assert format_tsv(list_kept_pairs(ingest_files(workspace, {"a.tsv": text}))) == text


def test_empty_side_drops_both_sides_of_pair(workspace):
    ingest_files(workspace, {"S": "a\n\nc\n", "T": "x\ny\nz\n"}, use="train")
    workspace.run_stages(until="audit")
    rows = workspace.read_table("ledger").fillna({"reason": ""})[["src", "tgt", "reason"]]
    assert rows.to_numpy().tolist() == [["a", "x", ""], ["", "y", "empty"], ["c", "z", ""]]


def test_missing_column_is_reported_by_line_and_extra_column_is_ignored(workspace, capsys):
    records = ingest_files(workspace, {"a.tsv": "a\tx\nb y\nc\tz\textra\n"})
    assert list_kept_pairs(records) == [("a", "x"), ("c", "z")]
    assert records.loc[1, ["src", "reason"]].tolist() == ["b y", "missing_column"]
    assert "a.tsv:2" in capsys.readouterr().out


def test_invalid_bytes_drop_only_their_rows(workspace):
    records = ingest_files(
        workspace, {"a.tsv": b"bad \xff\xfe\tx\n" + TSV.encode() + b"cut\t\xc3\n"}
    )
    assert list_kept_pairs(records) == make_toy_pairs(200)
    assert records.reason.dropna().to_dict() == {0: "bad_encoding", 201: "bad_encoding"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'a,x\n"never closed,y\nc,z\n"d\nd",w\n'),
        ("a.csv", 'a,x\nwell, well,y\nc,z\n"d\nd",w\n'),
        ("a.jsonl", '{"en":"a","fr":"x"}\n{"en":\n{"en":"c","fr":"z"}\n{"en":"d\\nd","fr":"w"}\n'),
    ],
)
def test_malformed_row_does_not_affect_other_rows(workspace, name, text):
    records = ingest_files(workspace, {name: text})
    assert list_kept_pairs(records) == [("a", "x"), ("c", "z"), ("d\nd", "w")]
    assert records.loc[1, ["file_line", "reason"]].tolist() == [2, "malformed"]


def test_rows_and_columns_settings_select_cells(workspace):
    records = ingest_files(
        workspace,
        {"a.tsv": "k\tone\ttwo\n1\ta\tx\n2\tb\ty\n3\tc\tz\n"},
        columns=["Two", 2],
        rows=[1, 3],
    )
    assert list_kept_pairs(records) == [("x", "a"), ("y", "b")]
    assert records.reason.dropna().tolist() == ["header", "outside_rows"]


@settings(max_examples=25)
@given(
    st.lists(st.text("ab\t\r é", max_size=6).map(lambda text: f"x\ty{text}"), min_size=1),
    st.integers(1, 30),
    st.booleans(),
)
def test_tsv_reader_matches_str_split_at_any_block_size(
    tmp_path_factory, rows, block_size, has_final_newline
):
    rows = ["a\tb", *rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_CHARACTERS", block_size + 4)
        records = ingest_files(
            Workspace(tmp_path_factory.mktemp("blocks")),
            {"a.tsv": "\n".join(rows) + "\n" * has_final_newline},
        )
    assert list_kept_pairs(records) == [tuple(row.rstrip("\r").split("\t")[:2]) for row in rows]
    assert records.file_line.tolist() == records.line.tolist() == list(range(1, len(rows) + 1))


INVALID_FILES = {
    "unequal line counts": ({"S": "a\nb\n", "T": "x\n\ny\n"}, "S has 2 lines, but T has 3"),
    "two tables": ({"a.txt": TSV, "b.txt": TSV}, r"Set `corpora\.own\.format`"),
    "one side": (
        {"a.txt": "Hello, you.\nGood day, sir.\n"},
        r"a\.txt does not have a source and a target",
    ),
    "empty": ({"a.tsv": ""}, r"No pairs were found in a\.tsv"),
    "two separators": ({"a.csv": "a,b;c\nd,e;f\n"}, r"';' or ','\. Set `corpora\.own\.separator`"),
    "other languages": (
        {"a.tsv": "English\tGerman\ncat\tKatze\n"},
        r"no columns named \['en', 'fr'\]",
    ),
    "partial header": (
        {"a.csv": "context,text,French\nmenu,Hello there,Bonjour\n"},
        r"set `corpora\.own\.columns`",
    ),
    "tables named as sides": (
        {"en.csv": "Hello, Tom\n", "fr.csv": "Salut, Tom\n"},
        "also as two sides",
    ),
    "blank": ({"a.tsv": "\n\n"}, r"No pairs were found in a\.tsv \(2 empty"),
    "two regions": (
        {"a.csv": "en,fr-FR,fr-CA\ncar,voiture,char\n"},
        "several columns for one language",
    ),
    "two regions in tmx": (
        {"a.tmx": "<tmx><tu><tuv xml:lang='fr-CA'/><tuv xml:lang='fr-FR'/></tu></tmx>"},
        "both fr-CA and fr-FR",
    ),
    "other fields": ({"a.jsonl": '{"de":"a","it":"b"}\n'}, r"it has \['de', 'it'\]"),
    "unpaired file": (
        {"a.zip": create_dotted_zip(a_en="a\n", a_fr="x\n", b_en="b\n")},
        r"b\.en has no unique counterpart",
    ),
    "truncated gzip": (
        {"a.tsv.gz": gzip.compress(TSV.encode())[:-20]},
        r"a\.tsv\.gz cannot be read",
    ),
    "truncated zip": ({"a.zip": create_dotted_zip(a_tsv=TSV)[:-30]}, r"a\.zip cannot be read"),
    "truncated tar": ({"a.tar": create_tar_truncated_in_header()}, r"a\.tar cannot be read"),
    "truncated xml": (
        {"a.tmx": "<tmx>\n" + UNIT.format("a") + "\n<tu>"},
        r"a\.tmx:3: not well-formed",
    ),
    "truncated json": ({"a.json": '[\n{"en": "a",'}, r"a\.json:2: not valid JSON"),
    "bad po": ({"a.po": "nothing of the kind\n"}, r"a\.po:1: invalid JSON, XML or PO"),
    "bad mo": ({"a.mo": b"nothing of the kind, at some length"}, r"a\.mo cannot be read"),
    "bad parquet": ({"a.parquet": b"PAR1 and no more"}, r"a\.parquet is corrupt"),
    "bad workbook": ({"a.xlsx": create_dotted_zip(a_txt="x")}, r"a\.xlsx is corrupt"),
}


@pytest.mark.parametrize("case", INVALID_FILES)
def test_invalid_file_raises_named_error_and_writes_no_output(workspace, case):
    files, message = INVALID_FILES[case]
    with pytest.raises(UserError, match=message):
        ingest_files(workspace, files)
    assert not list((workspace.root / "data/ingest").iterdir())


def test_unpaired_file_is_not_used_as_reference(workspace):
    workspace.add_corpus(TSV)
    workspace.add_corpus(
        create_dotted_zip(t_en="a\n", t_fr="x\n", google_fr="y\n"), "exam", "exam.zip", use="test"
    )
    with pytest.raises(UserError, match=r"google\.fr has no unique counterpart"):
        workspace.run_stages(until="ingest")


@pytest.mark.parametrize("second_line", [b"b y", b"b\tCaf\xe9"])
def test_unreadable_line_in_test_set_raises(workspace, second_line):
    workspace.add_corpus(TSV)
    workspace.add_corpus(b"a\tx\n" + second_line + b"\nc\tz\n", name="exam", use="test")
    with pytest.raises(UserError, match=r"exam\.tsv:2: .* cannot drop lines"):
        workspace.run_stages(until="ingest")


def test_xml_external_entities_are_not_loaded(workspace):
    workspace.write_file("secret.txt", "SECRET")
    external_entity = f"<!ENTITY external SYSTEM '{workspace.root}/secret.txt'>"
    doctype = f"<!DOCTYPE tmx [<!ENTITY internal 'fine'>{external_entity}]>"
    assert list_kept_pairs(
        ingest_files(workspace, {"a.tmx": f"{doctype}<tmx>{UNIT.format('&internal;')}</tmx>"})
    ) == [("fine", "x")]
    units = UNIT.format("a &external;") + UNIT.format("b")
    records = ingest_files(workspace, {"a.tmx": f"{doctype}<tmx>{units}</tmx>"})
    assert list_kept_pairs(records) == [("b", "x")]
    assert records.reason[0] == "malformed"
    assert "SECRET" not in records.src[0]
