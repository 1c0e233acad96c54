import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.corpora import format_tsv, make_toy_pairs

from pipeline.audit.locations import abbreviate_files, match_files
from pipeline.errors import UserError
from pipeline.reporting.trace_text import explain_records

PATHS = st.builds(
    lambda root, parts: root + "/".join(parts),
    st.sampled_from(["", "/"]),
    st.lists(st.sampled_from(["a", "ba", "own", "é.po"]), min_size=1, max_size=4),
)
PO_CATALOG = """msgid "Open"
msgstr "Ouvrir"

msgid "one file"
msgid_plural "many files"
msgstr[0] "un fichier"
msgstr[1] "des fichiers"
"""


@given(st.sets(PATHS, min_size=1, max_size=8), st.sets(PATHS, min_size=1, max_size=3))
def test_abbreviation_identifies_one_file(corpus_files, other_files):
    abbreviations = abbreviate_files(
        {"own.00000.parquet": corpus_files, "b.00000.parquet": other_files}
    )
    assert set(abbreviations) == corpus_files | other_files
    for file, abbreviation in abbreviations.items():
        assert match_files(abbreviation, abbreviations) == [file]
        assert abbreviation != "own"


def test_abbreviation_is_relative_to_common_directory():
    files = ["/data/docs.tar/glossary.po", "/data/docs.tar/c-api/arg.po"]
    abbreviations = abbreviate_files({"docs.00000.parquet": files})
    assert [abbreviations[file] for file in files] == ["glossary.po", "c-api/arg.po"]


def test_sheet_is_named_and_found_by_its_workbook():
    files = ["data/book.xlsx/Sheet 1.2"]
    assert abbreviate_files({"own.00000.parquet": files}) == {files[0]: "book.xlsx/Sheet 1.2"}
    assert match_files("book.xlsx", files) == match_files("./data/book.xlsx", files) == files
    assert match_files("data", files) == []


def test_why_finds_records_by_file_and_line(workspace):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("a/pairs.tsv", format_tsv(make_toy_pairs(3)))
        archive.writestr(
            "b/pairs.tsv", format_tsv([("At 10:30", "À 10:30"), *make_toy_pairs(2, seed=1)])
        )
        archive.writestr("menü (1)\x1b[2J.po", PO_CATALOG)
    workspace.add_corpus(content.getvalue(), file="my files/all.zip", use="train")
    workspace.run_stages(until="audit")

    expected = explain_records("own:5")
    assert "my files/all.zip/b/pairs.tsv:2" in expected
    for file in (
        "b/pairs.tsv",
        "all.zip\\b\\pairs.tsv",
        "./my files/all.zip/b/pairs.tsv",
        f"{workspace.root}/my files/all.zip/b/pairs.tsv",
    ):
        assert explain_records(f"{file}:2") == expected
    assert explain_records("10:30").startswith("own:4 ")
    plural_forms = explain_records("menu\u0308 (1)\x1b[2J.po:4")
    assert "un fichier" in plural_forms
    assert "des fichiers" in plural_forms
    assert "\x1b" not in plural_forms
    for query, message in [
        ("pairs.tsv:2", "matches 2 files.*a/pairs.tsv.*b/pairs.tsv"),
        ("b/pairs.tsv:9", "preceding record starts at line 3"),
        ("b/pairs.tsv:0", "first record starts at line 1"),
        ("airs.tsv:1", "no record comes from a file of that name"),
        (" ", "Give FILE:LINE"),
    ]:
        with pytest.raises(UserError, match=message):
            explain_records(query)


def test_why_lists_selecting_corpus_first(workspace):
    workspace.add_corpus(make_toy_pairs(9), name="a", file="pairs.tsv", use="train", rows=[1, 6])
    workspace.add_corpus(make_toy_pairs(9), name="b", file="pairs.tsv", use="test", rows=[7, 9])
    workspace.run_stages(until="audit")
    first, second = explain_records("pairs.tsv:8").split("\n\n")
    assert first.startswith("b:8 is held out")
    assert second.startswith("a:8 is dropped as outside_rows")
