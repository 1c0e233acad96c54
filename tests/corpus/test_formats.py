"""Every supported format, encoding and archive type gives the same pairs."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
from xml.sax.saxutils import escape

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from babel.messages import Catalog
from babel.messages.mofile import write_mo
from babel.messages.pofile import write_po
from support.corpora import format_tsv
from support.corpus_files import create_zip
from support.reading import ingest_files, list_kept_pairs

PAIRS = [
    ("The café is open.", "Le café est ouvert."),
    ('He said "no", twice.', "Il a dit « non », deux fois ; voilà."),
    ("None", "NA"),
    ("007", "1.0"),
    ("Fish & <chips> are very good here.", "Ici, le poisson et les frites sont très réussis."),
    ("We went there last summer.", "Nous y sommes allés l'été dernier."),
]
TSV = format_tsv(PAIRS)


def capture_bytes(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def create_xlsx(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return capture_bytes(book.save)


def create_tgz(files):
    def write(stream):
        with tarfile.open(fileobj=stream, mode="w:gz") as archive:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content.encode())
                archive.addfile(entry, io.BytesIO(content.encode()))

    return capture_bytes(write)


def create_catalog(write, pairs=PAIRS, locale="fr_FR"):
    messages = Catalog(locale=locale, fuzzy=False)
    for source, target in pairs:
        messages.add(source, target)
    return capture_bytes(lambda stream: write(stream, messages))


def format_side(side_index):
    return "".join(f"{pair[side_index]}\n" for pair in PAIRS)


def format_each_pair(template):
    return "".join(template.format(escape(source), escape(target)) for source, target in PAIRS)


OBJECTS = [
    {"id": index, "fr": target, "en": source} for index, (source, target) in enumerate(PAIRS)
]
NESTED = [{"translation": {"en": source, "fr": target}} for source, target in PAIRS]
REVERSED_PAIRS = [pair[::-1] for pair in PAIRS]
TMX = "<tmx version='1.4'><body>{}</body></tmx>".format(
    format_each_pair(
        "<tu><tuv xml:lang='FR-fr'><seg>{1}</seg></tuv><tuv "
        "xml:lang='EN-US'><seg>{0}</seg></tuv></tu>"
    )
)
FILES = {
    "plain.tsv": TSV,
    "no-last-line-end.txt": TSV.rstrip(),
    "windows.tsv": "\ufeff" + TSV.replace("\n", "\r\n"),
    "old-mac.tsv": TSV.replace("\n", "\r"),
    "utf16.txt": TSV.encode("utf-16"),
    "cp1252.txt": TSV.encode("cp1252"),
    "titled.tsv": "My corpus\t\nExported\ttoday\n\nFrançais\tEnglish\n"
    + format_tsv(REVERSED_PAIRS),
    "numbered.tsv": format_tsv(
        [(str(index), "", *pair, "a note here") for index, pair in enumerate(PAIRS)]
    ),
    "from-excel.txt": format_csv(PAIRS, delimiter="\t"),
    "fast-align.txt": "".join(" ||| ".join(pair) + "\n" for pair in PAIRS),
    "bare.csv": format_csv(PAIRS),
    "semicolons.CSV": "sep=;\n" + format_csv([("Source", "Target"), *PAIRS], delimiter=";"),
    "named.csv": format_csv(
        [
            ("id", "Text (fr-FR)", "text_en"),
            *((index, *pair) for index, pair in enumerate(REVERSED_PAIRS)),
        ]
    ),
    "stated.csv": format_csv(
        [
            ("sourceLang", "targetLang", "sourceString", "targetString"),
            *(("fr", "en", *pair) for pair in REVERSED_PAIRS),
        ]
    ),
    "book.xlsx": create_xlsx(
        Notes=[["Made by", "Sam"]], Pairs=[["Glossary"], [], ["French", "English"], *REVERSED_PAIRS]
    ),
    "flat.jsonl": "".join(json.dumps(item) + "\n" for item in OBJECTS),
    "lines.json": "".join(json.dumps(item) + "\n" for item in NESTED),
    "wrapped.json": json.dumps({"data": NESTED}, indent=1),
    "pandas.json": json.dumps(
        {
            code: dict(enumerate(format_side(index).splitlines()))
            for index, code in enumerate(["en", "fr"])
        }
    ),
    "keys.tsv": format_tsv(
        [("en", "fr", f"menuItem{index}", *pair) for index, pair in enumerate(PAIRS)]
    ),
    "wide-header.csv": format_csv(
        [("fr", "en", "note"), *REVERSED_PAIRS[:-1], (*REVERSED_PAIRS[-1], "checked")]
    ),
    "bad-date.po": create_catalog(write_po).replace(b"YEAR-MO-DA HO:MI+ZONE", b"2020-01-01"),
    "bad-date.mo": create_catalog(write_mo).replace(
        b"YEAR-MO-DA HO:MI+ZONE", b"2020-01-01 10:00 (UTC"
    ),
    "by-directory.zip": create_zip(
        {"en/a.txt": format_side(0), "fr/a.txt": format_side(1), "notes.txt": "By Sam; private"}
    ),
    "by-role.zip": create_zip(
        {"src-train.txt": format_side(0), "tgt-train.txt": format_side(1), "logo_fr.png": "x"}
    ),
    "flores.zip": create_zip(
        {
            "eng_Latn.dev": format_side(0),
            "fra_Latn.dev": format_side(1),
            "deu_Latn.dev": format_side(0),
        }
    ),
    "notice.zip": create_zip({"notice.tsv": TSV}),
    "array.jsonl": json.dumps(NESTED, indent=1),
    "lists.json": json.dumps(PAIRS),
    "columns.json": json.dumps(
        {"en": format_side(0).splitlines(), "fr": format_side(1).splitlines()}
    ),
    "flat.parquet": capture_bytes(
        lambda stream: pq.write_table(pa.Table.from_pylist(OBJECTS), stream)
    ),
    "nested.parquet.gz": gzip.compress(
        capture_bytes(lambda stream: pq.write_table(pa.Table.from_pylist(NESTED), stream))
    ),
    "memory.tmx": TMX.encode("utf-16"),
    "memory.xml": TMX,
    "old.xlf": "<xliff xmlns='urn:oasis:names:tc:xliff:document:1.2'>"
    "<file source-language='fr' target-language='en'><body>{}</body></file></xliff>".format(
        format_each_pair(
            "<trans-unit><source>{1}</source><target>{0}</target><alt-trans><target>x</target></alt-trans></trans-unit>"
        )
    ),
    "new.xliff": "<xliff xmlns='urn:oasis:names:tc:xliff:document:2.0' srcLang='en' trgLang='fr'>"
    "<file>{}</file></xliff>".format(
        format_each_pair("<unit><segment><source>{0}</source><target>{1}</target></segment></unit>")
    ),
    "messages.po": create_catalog(write_po),
    "messages.mo": create_catalog(write_mo),
    "reversed.mo": create_catalog(write_mo, REVERSED_PAIRS, "en"),
    "a.tsv.gz": gzip.compress(TSV.encode()),
    "a.tsv.bz2": bz2.compress(TSV.encode()),
    "a.tsv.xz": lzma.compress(TSV.encode()),
    "a.tmx.zst": pa.compress(TMX.encode(), "zstd", asbytes=True),
    "tatoeba.zip": create_zip(
        {"x/_about.txt": "a\tb\n", "x/fra.txt": TSV, "__MACOSX/x/._fra.txt": "\0"}
    ),
    "moses.zip": create_zip(
        {
            "README": "hi",
            "X.en-fr.en": format_side(0),
            "X.en-fr.fr": format_side(1),
            "X.en-fr.ids": "1\t2\n",
            "X.en-fr.xml": "<a/>",
        }
    ),
    "locale.zip": create_zip(
        {
            "fr/m.po": create_catalog(write_po),
            "fr/m.mo": create_catalog(write_mo),
            "de/m.mo": create_catalog(write_mo, locale="de"),
        }
    ),
    "nested.zip": create_zip(
        {"../inner.tgz": create_tgz({"./a_eng.txt": format_side(0), "./a_fra.txt": format_side(1)})}
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_format_yields_expected_pairs(workspace, name):
    assert sorted(list_kept_pairs(ingest_files(workspace, {name: FILES[name]}))) == sorted(PAIRS)


@pytest.mark.parametrize("order", [("x.en", "x.fr"), ("x.fr", "x.en"), ("a", "b")])
def test_aligned_files_are_ordered_by_language_suffix(workspace, order):
    sides = {
        "x.en": format_side(0),
        "x.fr": format_side(1),
        "a": format_side(0) + "\n \n",
        "b": format_side(1),
    }
    assert list_kept_pairs(ingest_files(workspace, {name: sides[name] for name in order})) == PAIRS


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16-le"])
def test_chinese_encodings_are_detected(workspace, encoding):
    pairs = [
        ("I like cats and dogs.", "我喜欢猫和狗。"),
        ("The weather is fine today.", "今天天气很好。"),
    ] * 3
    workspace.set_params(languages={"target": "zh"})
    assert (
        list_kept_pairs(ingest_files(workspace, {"a.txt": format_tsv(pairs).encode(encoding)}))
        == pairs
    )


def test_detected_encoding_is_printed_and_can_be_overridden(workspace, capsys):
    ingest_files(workspace, {"a.txt": FILES["cp1252.txt"]})
    assert "read as windows-1252" in capsys.readouterr().out.lower()
    assert (
        list_kept_pairs(
            ingest_files(workspace, {"a.txt": TSV.encode("mac-roman")}, encoding="mac-roman")
        )
        == PAIRS
    )


def test_unfinished_translations_are_dropped_with_their_reasons(workspace):
    po = (
        '#, fuzzy\nmsgid "a"\nmsgstr "x"\n\nmsgid "b"\nmsgstr ""\n\n'
        '#~ msgid "old"\n#~ msgstr "vieux"\n\n'
        'msgid "file"\nmsgid_plural "files"\nmsgstr[0] "fichier"\nmsgstr[1] "fichiers"\n'
    )
    records = ingest_files(workspace, {"a.po": po})
    assert records.reason.tolist()[:2] == ["fuzzy", "untranslated"]
    assert records.file_line.tolist()[:2] == [2, 5]
    assert list_kept_pairs(records) == [("file", "fichier"), ("files", "fichiers")]
    units = [
        "<target state='needs-review-translation'>x</target>",
        "",
        "<target state='new'>a</target>",
        "<target>x</target>",
    ]
    xliff = "".join(f"<trans-unit><source>a</source>{target}</trans-unit>" for target in units)
    records = ingest_files(workspace, {"a.xlf": f"<xliff><file>{xliff}</file></xliff>"})
    assert records.reason.tolist()[:3] == ["fuzzy", "untranslated", "untranslated"]
    assert list_kept_pairs(records) == [("a", "x")]


def test_test_directory_yields_multiple_references(workspace):
    workspace.add_corpus(PAIRS, use="train")
    for name, text in {
        "source.txt": "a\nb\na\n",
        "ref1.txt": "x\ny\nz\n",
        "ref2.txt": "u\n\nw\n",
    }.items():
        workspace.write_file(f"exam/{name}", text)
    workspace.set_params(corpora={"exam": {"files": ["exam"], "use": "test"}})
    workspace.run_stages(until="split")
    held_out = workspace.read_table("heldout/test")
    assert held_out.source.tolist() == ["a", "b", "a"]
    assert [list(texts) for texts in held_out.references] == [["x", "u"], ["y"], ["z", "w"]]


@pytest.mark.parametrize(
    ("files", "target", "expected_count"),
    [
        ("tico19/all.en-fr.tmx", "fr", 3071),
        ("tico19/f_en-fr_XX.csv", "fr", 306),
        ("tico19/g_en_fr-FR.csv", "fr", 336),
        ("trados/WorkbenchFlavor.tmx", "de", 2),
        ("trados/Sample.tmx", "de", 19),
        ("xliff12/validators.fr.xlf", "fr", 116),
        ("xliff20/messages.fr-CH.xlf", "fr", 31),
        ("po/controlflow.po", "fr", 151),
        ("jsonl/train.json", "ro", 11),
        ("jsonl/val.json", "ro", 16),
        ("opus-moses/en-ru.txt.zip", "ru", 4072),
        ("opus-moses/en-fr.txt.zip", "fr", 98),
        ("ntrex", "fr", 1997),
        ("../localisation/messages.fr.xlf", "fr", 840),
        ("../localisation/sample-src-ref.xml", "ha", 1000),
        ("../tatoeba-cmn/cmn-eng.zip", "zh", 24818),
        ("../tatoeba-cmn/cmn-bom.txt", "zh", 29155),
        ("../long-kyoto/kyoto-bds.en-ja.tsv.gz", "ja", 25829),
    ],
)
def test_real_files_match_published_pair_counts(
    workspace, shared_data, files, target, expected_count
):
    workspace.set_params(
        languages={"target": target},
        corpora={"own": {"files": [str(shared_data / "formats" / files)]}},
    )
    workspace.run_stages(until="ingest")
    assert len(list_kept_pairs(workspace.read_table("ingest/own"))) == expected_count


def test_tsv_quoting_is_detected_from_late_or_multiline_cell(workspace):
    unquoted_pairs = [(f"row {index}", f"ligne {index}") for index in range(3000)]
    for pairs in (
        [*unquoted_pairs, PAIRS[1]],
        [("Dear Sir\nThanks", "Monsieur\nMerci"), *unquoted_pairs[:2]],
    ):
        assert (
            list_kept_pairs(ingest_files(workspace, {"a.tsv": format_csv(pairs, delimiter="\t")}))
            == pairs
        )


@pytest.mark.parametrize(
    "files",
    [
        {"a.en": format_side(1), "a.fr": format_side(0)},
        {"a.po": create_catalog(write_po, REVERSED_PAIRS)},
    ],
)
def test_columns_setting_swaps_sides_of_any_format(workspace, files):
    assert list_kept_pairs(ingest_files(workspace, files, columns=[2, 1])) == PAIRS


def test_configured_variety_excludes_other_varieties(workspace):
    varieties = {
        f"{code}.po": create_catalog(write_po, [("software", word)], code)
        for code, word in (("zh_CN", "软件"), ("zh_TW", "軟體"))
    }
    workspace.set_params(languages={"target": "zh-Hans"})
    assert list_kept_pairs(ingest_files(workspace, {"a.zip": create_zip(varieties)})) == [
        ("software", "软件")
    ]


def test_plural_forms_follow_catalog_plural_rule(workspace):
    forms = [(("One file", "%d files"), ("zero", "one", "two", "few", "many", "other"))]
    workspace.set_params(languages={"target": "ar"})
    assert list_kept_pairs(
        ingest_files(workspace, {"a.po": create_catalog(write_po, forms, "ar")})
    ) == [
        ("One file", "one"),
        ("%d files", "few"),
    ]


@pytest.mark.parametrize(
    ("language", "encoding", "text"),
    [
        ("fr", "mac-roman", "Nous y sommes allés l'été dernier, à côté de la forêt."),
        ("pl", "iso8859-2", "Zażądano pliku, którego się nie da odczytać, więc są błędy."),
    ],
)
def test_legacy_encoding_detection_uses_corpus_languages(workspace, language, encoding, text):
    workspace.set_params(languages={"target": language})
    pairs = [(f"Row {index}", text) for index in range(20)]
    assert (
        list_kept_pairs(ingest_files(workspace, {"a.tsv": format_tsv(pairs).encode(encoding)}))
        == pairs
    )


def test_sheets_named_for_other_languages_are_not_read(workspace):
    book = create_xlsx(German=[["Save", "Speichern"]], French=PAIRS)
    assert list_kept_pairs(ingest_files(workspace, {"a.xlsx": book})) == PAIRS
