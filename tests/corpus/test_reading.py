"""Each record's source, target and position match those in its file."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.corpus_files import create_workbook, create_zip
from support.reading import ingest_files, list_kept_pairs

from pipeline.config.languages import Languages
from pipeline.corpus.formats import delimited, xml_stream
from pipeline.corpus.formats.base import ReadOptions
from pipeline.corpus.formats.header import Columns, Row
from pipeline.corpus.formats.rows import create_records
from pipeline.corpus.input_files import InputFile
from pipeline.corpus.language_tags import match_language
from pipeline.corpus.limits import ReadBudget
from pipeline.corpus.settings import CorpusSettings
from pipeline.errors import UserError
from pipeline.storage.notes import read_notes


def create_po(language, translations):
    entries = "".join(f'\nmsgid "{key}"\nmsgstr "{text}"\n' for key, text in translations.items())
    return f'msgid ""\nmsgstr "Language: {language}\\n"\n{entries}'


def create_tmx(*units):
    lines = (
        "".join(f"<tuv xml:lang='{tag}'><seg>{text}</seg></tuv>" for tag, text in unit)
        for unit in units
    )
    return "<tmx><body>\n" + "".join(f"<tu>{line}</tu>\n" for line in lines) + "</body></tmx>"


def create_xliff(body, header=""):
    languages = "source-language='en' target-language='fr'"
    return f"<xliff><file {languages}><header>{header}</header><body>{body}</body></file></xliff>"


def ingest_archive(workspace, files, source="en", target="fr", **settings):
    workspace.set_params(languages={"source": source, "target": target})
    return ingest_files(workspace, {"a.zip": create_zip(files)}, **settings)


def read_ingest_notes(workspace):
    return "\n".join(read_notes(workspace.root / "data/ingest/own"))


def get_outcomes(records):
    return list(zip(records.file_line, records.reason.fillna(""), strict=True))


@pytest.mark.parametrize(
    ("tag", "matching", "non_matching"),
    [
        ("de", ["DE-DE-01", "de_DE.UTF-8", "de_DE@euro", "ger", "Deutsch"], ["de_length", "da"]),
        ("sr-Cyrl", ["sr", "sr_RS", "Serbian (Cyrillic)"], ["sr@latin", "sr-Latn-RS"]),
        ("zh-TW", ["zh-Hant", "zh-CHT", "Traditional Chinese"], ["zh-CN", "zho_Hans"]),
        ("pt-BR", ["pt", "pt_br", "Portuguese (Brazil)"], ["pt-PT", "Portuguese (Portugal)"]),
        ("es-419", ["es", "Latin American Spanish"], ["es-ES"]),
        ("fr-FR", ["fr_XX", "fra_Latn", "French (fr-FR)"], ["French (Canada)"]),
        ("no", ["nb_NO", "nob"], ["nn"]),
        ("en-GB", ["en_GB"], ["en", "English"]),
    ],
)
def test_labels_match_by_language_script_and_region(tag, matching, non_matching):
    assert [
        label for label in matching + non_matching if match_language(label, ("en", tag), 1)
    ] == matching


SAVE = {"de": "Speichern", "fr": "Enregistrer"}
DIRECTORIES = {
    "script modifier": (
        {f"{tag}/LC_MESSAGES/a.po": create_po("sr", {"Save": tag}) for tag in ("sr", "sr@latin")},
        ("en", "sr-Latn"),
        [("Save", "sr@latin")],
    ),
    "default script": (
        {"zh_CN/a.po": create_po("", {"Save": "保存"}), "zh_TW/b.po": create_po("", {"a": "b"})},
        ("en", "zh"),
        [("Save", "保存")],
    ),
    "exact tag": (
        {f"app-{tag}.po": create_po(tag, {"Save": tag}) for tag in ("pt", "pt_BR")},
        ("en", "pt"),
        [("Save", "pt")],
    ),
    "respelled English": (
        {f"{tag}.po": create_po(tag, {"Color": f"in {tag}"}) for tag in ("en_GB", "en_CA", "fr")},
        ("en", "fr"),
        [("Color", "in fr")],
    ),
    "reversed beside an empty catalog": (
        {"en.po": create_po("en", {"Save": ""}), "fr.po": create_po("fr", {"Save": "Garder"})},
        ("fr", "en"),
        [("Garder", "Save")],
    ),
    "French originals": (
        {"en.po": create_po("en", {"Garder": "Save"}), "fr.po": create_po("fr", {"Garder": ""})},
        ("en", "fr"),
        [("Save", "Garder")],
    ),
    "pivot": (
        {
            "de.po": create_po("de", {"Save": "Speichern"}),
            "fr.po": create_po("fr", {"Save": "Enregistrer", "Open": "Ouvrir"}),
        },
        ("de", "fr"),
        [("Speichern", "Enregistrer")],
    ),
    "keys": (
        {
            "en_US/a.po": create_po("en_US", {"MENU_SAVE": "Save", "welcome": "Hello"}),
            "fr/a.po": create_po("fr", {"welcome": "Salut", "MENU_SAVE": "Garder", "no.base": "x"}),
        },
        ("en", "fr"),
        [("Hello", "Salut"), ("Save", "Garder")],
    ),
    "tables of other languages": (
        {f"news.en-{tag}.tsv": f"Save\t{text}\n" for tag, text in SAVE.items()},
        ("en", "fr"),
        [("Save", "Enregistrer")],
    ),
    "aligned files of other pairs": (
        {f"x.{tag}-en.{tag}": f"{text}\n" for tag, text in SAVE.items()}
        | {f"x.{tag}-en.en": "Save\n" for tag in SAVE},
        ("en", "fr"),
        [("Save", "Enregistrer")],
    ),
    "aligned varieties": (
        {"x.en": "a\n", "x.zh_cn": "简\n", "x.zh_tw": "繁\n"},
        ("en", "zh-Hant"),
        [("a", "繁")],
    ),
    "subdirectories": (
        {"en/a/it.txt": "a\n", "fr/a/it.txt": "x\n", "en/b.en": "b\n", "fr/b.fr": "y\n"},
        ("en", "fr"),
        [("a", "x"), ("b", "y")],
    ),
    "directory named for the target": (
        {"fr/a.en": "a\n", "fr/a.fr": "x\n", "fr/output.txt": "y\n"},
        ("en", "fr"),
        [("a", "x")],
    ),
    "numbered shards": (
        {f"x_{tag}_00{index}.txt": f"{tag}{index}\n" for tag in ("en", "fr") for index in (1, 2)},
        ("en", "fr"),
        [("en1", "fr1"), ("en2", "fr2")],
    ),
    "two varieties of one language": (
        {"a.csv": "en-GB,en-US\ncolour,color\n"},
        ("en-US", "en-GB"),
        [("color", "colour")],
    ),
    "row numbers titled no": (
        {"a.csv": "No,English,Norwegian\n1,Save,Lagre\n"},
        ("en", "no"),
        [("Save", "Lagre")],
    ),
    "repeated header": (
        {"a.tsv": "Exported by:\tSam\nfr\ten\nx\ta\nfr\ten\ny\tb\n"},
        ("en", "fr"),
        [("a", "x"), ("b", "y")],
    ),
    "variable languages": (
        {"a.jsonl": json.dumps({"t": {"language": ["fr", "de", "en"], "translation": [*"xya"]}})},
        ("en", "fr"),
        [("a", "x")],
    ),
}


@pytest.mark.parametrize("case", DIRECTORIES)
def test_only_the_configured_languages_are_paired(workspace, case):
    files, tags, expected = DIRECTORIES[case]
    assert list_kept_pairs(ingest_archive(workspace, files, *tags)) == expected


AMBIGUOUS_DIRECTORIES = {
    "keys": ({"fr.po": create_po("fr", {"menu.save": "Garder"})}, "fr", "fr.po:4: .* message keys"),
    "regions": (
        {f"{tag}.po": create_po(tag, {"Save": tag}) for tag in ("pt_PT", "pt_BR")},
        "pt",
        "both pt_BR and pt_PT",
    ),
    "scripts": (
        {"a.tmx": create_tmx([("en", "a"), ("sr-Cyrl", "б")], [("en", "b"), ("sr-Latn", "b")])},
        "sr",
        "a.tmx:3 is in sr-Latn, but earlier text is in sr-Cyrl",
    ),
    "years": ({"news2019.en": "a\n", "news2020.fr": "x\n"}, "fr", "no unique counterpart"),
    "one side": ({"a.csv": "id,French\n1,Garder\n2,Ouvrir\n"}, "fr", "no columns named"),
    "header": ({"a.csv": "id,English,Malay\n1,Save,Simpan\n"}, "id", "no columns named"),
}


@pytest.mark.parametrize("case", AMBIGUOUS_DIRECTORIES)
def test_ambiguous_input_raises_with_cause(workspace, case):
    files, target, message = AMBIGUOUS_DIRECTORIES[case]
    with pytest.raises(UserError, match=message):
        ingest_archive(workspace, files, target=target)


def test_every_skipped_file_and_variant_is_in_the_notes(workspace):
    skipped = {"README": "a\n", ".b.tsv": "b\ty\n", "logo.png": b"\x89PNG\0", "c.de": "c\n"}
    skipped["empty.tmx"] = create_tmx()
    tmx = create_tmx([("en", "a"), ("fr", "x"), ("it", "y")])
    ingest_archive(workspace, skipped | {"a.tmx": tmx})
    assert [name for name in [*skipped, ": it."] if name not in read_ingest_notes(workspace)] == []


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("<g id='7'>a</g><x id='9'/>", "<x id='9'/><g id='7'>b</g>", "<x2/><g1>b</g1>"),
        ("<x id='1' equiv-text='{{n}}'/> a", "b <x id='1'/>", "b {{n}}"),
        ("<bx id='1' rid='p'/>a<ex id='2' rid='p'/>", "b<ex id='2' rid='p'/>", "b</g1>"),
        ("<ph id='1'>%s</ph>", "<bpt id='2'>&lt;b></bpt>b <ph id='1'>%s</ph>", "<b>b %s"),
        ("<ph id='0' equiv='PH' disp='this.n'/> a", "b <ph id='0' equiv='PH'/>", "b <x1/>"),
        ("a", "<mrk mtype='term'>b</mrk>", "b"),
    ],
)
def test_inline_codes_are_kept_and_numbered_as_in_the_source(workspace, source, target, expected):
    unit = f"<trans-unit><source>{source}</source><target>{target}</target></trans-unit>"
    assert ingest_files(workspace, {"a.xlf": create_xliff(unit)}).tgt.tolist() == [expected]


def test_tmx_codes_are_matched_across_sides_by_x(workspace):
    source = "<bpt i='1' x='1'/>a<ept i='1'/> <bpt i='2' x='2'/>b<ept i='2'/>"
    target = "<bpt i='1' x='2'/>y<ept i='1'/> <bpt i='2' x='1'/>x<ept i='2'/>"
    records = ingest_files(workspace, {"a.tmx": create_tmx([("fr", target), ("en", source)])})
    assert list_kept_pairs(records) == [("<g1>a</g1> <g2>b</g2>", "<g2>y</g2> <g1>x</g1>")]


def test_embedded_original_does_not_count_against_the_text_limit(workspace):
    header = f"<internal-file>{('QUJD' * 19 + chr(10)) * 150_000}</internal-file>"
    unit = "<trans-unit><source>a</source><target>x</target></trans-unit>"
    records = ingest_files(workspace, {"a.sdlxliff": create_xliff(unit, header)})
    assert get_outcomes(records) == [(150_001, "")]


@pytest.mark.parametrize("block_size", [7, 1 << 16])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("BAD", "R&D"),
        ("BAD", "a < b"),
        ("BAD", "<b>a"),
        ("BAD", "\x0b"),
        ("BAD", "&nbsp;"),
        ("BAD</seg></tuv></tu>", "a</seg></tuv>"),
        ("BAD</seg></tuv>", "a"),
    ],
)
def test_malformed_xml_unit_drops_only_itself(workspace, monkeypatch, block_size, old, new):
    monkeypatch.setattr(xml_stream, "BLOCK_CHARACTERS", block_size)
    units = [[("en", "a &amp; b"), ("fr", text)] for text in ("x", "BAD", "y", "BAD", "z")]
    records = ingest_files(workspace, {"a.tmx": create_tmx(*units).replace(old, new)})
    assert list_kept_pairs(records) == [("a & b", text) for text in "xyz"]
    assert get_outcomes(records) == [(2, ""), (3, "malformed"), (4, ""), (5, "malformed"), (6, "")]


def test_malformed_po_entry_drops_only_itself(workspace):
    po = create_po("fr", {"a": "x", "b": 'un "y"', "c\\\\303": "\\303\\251\\x21"})
    records = ingest_files(
        workspace, {"a.po": po + '\n#, fuzzy\n#~ msgid "z"\nmsgid "d"\nmsgstr "w"\n'}
    )
    assert list_kept_pairs(records) == [("a", "x"), ("c\\303", "é!"), ("d", "w")]
    assert get_outcomes(records) == [(4, ""), (7, "malformed"), (10, ""), (15, "")]


@pytest.mark.parametrize("encoding", ["iso-8859-2", "utf-8"])
def test_declared_encoding_applies_unless_the_text_is_utf8(workspace, encoding):
    tmx = '<?xml version="1.0" encoding="ISO-8859-2"?>' + create_tmx([("en", "a"), ("fr", "ął")])
    assert list_kept_pairs(ingest_files(workspace, {"a.tmx": tmx.encode(encoding)})) == [
        ("a", "ął")
    ]


def test_invalid_utf8_in_parquet_drops_only_its_row(workspace):
    stream = io.BytesIO()
    pq.write_table(pa.table({"en": [b"a", b"\xff", b"c"], "fr": [*"xyz"]}), stream)
    records = ingest_files(workspace, {"a.parquet": stream.getvalue()})
    assert get_outcomes(records) == [(1, ""), (2, "bad_encoding"), (3, "")]


def test_json_items_have_line_numbers(workspace):
    document = json.dumps({"data": [{"en": 'a "[', "fr": "x"}, {"en": "b", "fr": "y"}]}, indent=1)
    assert ingest_files(workspace, {"a.json": document}).file_line.tolist() == [3, 7]


def test_quotes_are_detected_after_the_first_block(workspace):
    text = (
        "en\tfr\n" + f"{'a' * 500}\t{'x' * 500}\n" * 1100 + '"Say ""hi"""\t"Dis\n""salut"""\nb\ty\n'
    )
    records = ingest_files(workspace, {"a.tsv.gz": gzip.compress(text.encode())})
    assert list_kept_pairs(records)[-2:] == [('Say "hi"', 'Dis\n"salut"'), ("b", "y")]
    assert records.file_line.tolist()[-2:] == [1102, 1104]


def test_strict_workbook_keeps_plain_numbers_and_drops_errors(workspace):
    cells = ['<c t="s"><v>0</v></c>', "<c><v>2020</v></c>", '<c t="e"><v>#N/A</v></c>']
    rows = "".join(f'<row>{cell}<c t="s"><v>1</v></c></row>' for cell in cells)
    records = ingest_files(workspace, {"a.xlsx": create_workbook(rows, ["a_x000D_b", "x"])})
    assert list_kept_pairs(records) == [("a\rb", "x"), ("2020", "x")]
    assert records.reason[2] == "not_text"


def create_sgml(kind, documents):
    body = "".join(
        f'<doc docid="{document_id}">\n<seg id="1">{text}</seg>\n</doc>\n'
        for document_id, text in documents
    )
    return f'<{kind} srclang="any">\n{body}</{kind}>\n'


WMT_SETS = {
    "sgml": {
        "t-enfr-src.en.sgm": create_sgml("srcset", [("d", "R&D"), ("e", "b")]),
        "t-enfr-ref.fr.sgm": create_sgml("refset", [("e", "y"), ("d", "x"), ("d", "w")]),
        "t-ende-src.en.sgm": create_sgml("srcset", [("d", "c")]),
        "t-ende-ref.de.sgm": create_sgml("refset", [("d", "z")]),
    },
    "xml": {
        "t.xml": "<dataset><doc><src lang='en'><seg id='1'>R&amp;D</seg><seg id='2'>b</seg></src>"
        "<ref lang='fr'><seg id='2'>y</seg><seg id='1'>x</seg></ref>"
        "<ref lang='fr'><seg id='1'>w</seg></ref>"
        "<hyp lang='fr'><seg id='1'>output</seg></hyp></doc></dataset>"
    },
}


@pytest.mark.parametrize("case", WMT_SETS)
def test_wmt_references_are_matched_by_id(workspace, case):
    workspace.add_corpus([("c", "z")], use="train")
    workspace.add_corpus(create_zip(WMT_SETS[case]), "exam", "exam.zip", use="test")
    workspace.run_stages(until="split")
    held_out = workspace.read_table("heldout/test")
    assert held_out.source.tolist() == ["R&D", "b"]
    assert list(map(list, held_out.references)) == [["x", "w"], ["y"]]


def test_trados_segment_statuses_map_to_reasons(workspace, shared_data):
    workspace.set_params(languages={"source": "it", "target": "en"})
    content = (shared_data / "localisation/stati.sdlxliff").read_bytes()
    counts = ingest_files(workspace, {"a.sdlxliff": content}).reason.fillna("kept").value_counts()
    assert counts.to_dict() == {"untranslated": 8, "kept": 4, "fuzzy": 3}


def test_catalog_of_keys_is_read_only_with_columns_setting(workspace, shared_data):
    files = {"a.xlf": (shared_data / "formats/xliff20/validators.fr.xlf").read_bytes()}
    with pytest.raises(UserError, match="message keys"):
        ingest_files(workspace, files)
    assert len(list_kept_pairs(ingest_files(workspace, files, columns=[1, 2]))) == 41


@settings(derandomize=True)
@given(st.lists(st.text("ab\t ", max_size=7), min_size=1), st.booleans())
def test_vectorized_reader_matches_row_reader(lines, has_header):
    columns = Columns(1, 0, 1, None, ["a", "b"], 2) if has_header else Columns(0, 2)
    file = InputFile("a.tsv", None, ReadBudget(0))
    options = ReadOptions("a", CorpusSettings(files=["a.tsv"]), Languages(source="en", target="fr"))
    rows = (Row(line_number, line.split("\t")) for line_number, line in enumerate(lines, 1))
    expected = [tuple(record) for record in create_records(file.name, rows, columns, options)]
    actual = delimited._read_block_vectorized(file, pa.array(lines), columns, 1).drop_columns(
        "file"
    )
    assert [tuple(row.values()) for row in actual.to_pylist()] == expected
