"""Layouts in which another language, region or column could be mistaken for the target."""

import json

import pytest
from support.reading import ingest_files, list_kept_pairs

from pipeline.errors import UserError


def ingest_directory(workspace, files, source="en", target="fr"):
    for name, content in files.items():
        workspace.write_file(f"corpus/{name}", content)
    workspace.set_params(
        languages={"source": source, "target": target}, corpora={"main": {"files": ["corpus"]}}
    )
    workspace.run_stages(start="ingest", until="ingest")
    return workspace.read_table("ingest/main")


def create_po(*pairs, language=""):
    header = f'msgid ""\nmsgstr "Language: {language}\\n"\n'
    return header + "".join(f'\nmsgid "{src}"\nmsgstr "{tgt}"\n' for src, tgt in pairs)


def create_xliff(language, *units):
    body = "".join(
        f'<trans-unit id="{unit_id}"><source>{src}</source><target>{tgt}</target></trans-unit>'
        for unit_id, src, tgt in units
    )
    return f'<xliff><file source-language="en" target-language="{language}">{body}</file></xliff>'


@pytest.mark.parametrize(
    ("target", "expected_name", "other_name"),
    [
        ("pt-BR", "pt_BR.tsv", "pt_PT.tsv"),
        ("pt-BR", "en-pt-br.tsv", "en-pt-pt.tsv"),
        ("zh-CN", "en-zh_CN.tsv", "en-zh_TW.tsv"),
        ("sr-Cyrl", "sr-Cyrl/ui.tsv", "sr-Latn/ui.tsv"),
        ("fr", "fr_CA.tsv", "de_DE.tsv"),
        ("fr", "fr.tsv", "fr_CA.tsv"),
        ("pt-BR", "Portuguese (Brazil).tsv", "Portuguese (Portugal).tsv"),
        ("fr", "eng_Latn-fra_Latn.tsv", "eng_Latn-deu_Latn.tsv"),
    ],
)
def test_table_for_another_variety_is_not_read(workspace, target, expected_name, other_name):
    files = {expected_name: "File\tExpected\n", other_name: "File\tOther\n"}
    assert list_kept_pairs(ingest_directory(workspace, files, target=target)) == [
        ("File", "Expected")
    ]


def test_tables_for_two_regions_are_rejected_without_a_configured_region(workspace):
    files = {"pt_BR.tsv": "File\tArquivo\n", "pt_PT.tsv": "File\tFicheiro\n"}
    with pytest.raises(UserError, match="both pt_BR and pt_PT"):
        ingest_directory(workspace, files, target="pt")


def test_role_files_in_another_language_directory_are_not_read(workspace):
    files = {"en-de/a.src": "Yes\n", "en-de/a.tgt": "Ja\n"}
    files |= {"en-fr/a.src": "Yes\n", "en-fr/a.tgt": "Oui\n"}
    assert list_kept_pairs(ingest_directory(workspace, files)) == [("Yes", "Oui")]


@pytest.mark.parametrize("template", ["values-{}/a.po", "{}_messages.po", "{}/docs/a.po"])
def test_catalog_without_a_header_language_is_labeled_by_its_path(workspace, template):
    files = {
        template.format(language): create_po(("Yes", text))
        for language, text in (("de", "Ja"), ("fr", "Oui"))
    }
    assert list_kept_pairs(ingest_directory(workspace, files)) == [("Yes", "Oui")]


@pytest.mark.parametrize("language", ["en", "ll_CC"])
def test_locale_directory_overrides_a_copied_header(workspace, language):
    files = {"fr/LC_MESSAGES/a.po": create_po(("Yes", "Oui"), language=language)}
    assert list_kept_pairs(ingest_directory(workspace, files)) == [("Yes", "Oui")]


def test_units_with_one_original_are_paired_by_id(workspace):
    german = [(1, "Open", "Öffnen"), (2, "Open", "Geöffnet"), (3, "Yes", "Ja")]
    french = [(2, "Open", "Ouvert"), (1, "Open", "Ouvrir"), (8, "Open", "Libre"), (9, "Yes", "Oui")]
    files = {"m.de.xlf": create_xliff("de", *german), "m.fr.xlf": create_xliff("fr", *french)}
    expected = [("Geöffnet", "Ouvert"), ("Öffnen", "Ouvrir"), ("Ja", "Oui")]
    assert list_kept_pairs(ingest_directory(workspace, files, source="de")) == expected


def test_key_that_the_base_catalog_lacks_is_not_text(workspace):
    files = {
        "en.po": create_po(("shop:hours", "Opening hours")),
        "fr.po": create_po(("shop:hours", "Horaires"), ("extra", "En plus")),
    }
    assert list_kept_pairs(ingest_directory(workspace, files)) == [("Opening hours", "Horaires")]


@pytest.mark.parametrize("key", ["shop:hours", "shop/hours", "ShopHours", "shop-opening-hours"])
def test_catalog_of_keys_is_rejected_without_its_base(workspace, key):
    with pytest.raises(UserError, match="message keys"):
        ingest_files(workspace, {"a.po": create_po((key, "Heures du magasin"))})


@pytest.mark.parametrize("invalid", ['msgi "No"\nmsgstr "Non"', "<<<<<<< HEAD", 'msgstr "Non"'])
def test_po_syntax_error_does_not_drop_the_previous_message(workspace, invalid):
    content = create_po(("Yes", "Oui")) + f'\n{invalid}\n\nmsgid "Go"\nmsgstr "Va"\n'
    records = ingest_files(workspace, {"a.po": content})
    assert list_kept_pairs(records) == [("Yes", "Oui"), ("Go", "Va")]
    assert records.reason.dropna().tolist() == ["malformed"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "FrenchText,EnglishText\nOui,Yes\n"),
        ("a.csv", "lang_fr,lang_en\nOui,Yes\n"),
        ("a.csv", "source,target,target_language\nYes,Ja,de\nYes,Oui,fr\n"),
        ("a.csv", "en,fr,source_language\nYes,Oui,fr\n"),
        ("a.json", json.dumps({"columns": ["fr", "en"], "index": [0], "data": [["Oui", "Yes"]]})),
        (
            "a.jsonl",
            '{"src": "Yes", "tgt": "Ja", "tgt_lang": "de"}\n'
            '{"src": "Yes", "tgt": "Oui", "tgt_lang": "fr"}\n',
        ),
        (
            "a.jsonl",
            '{"translation": {"en": "Yes", "de": "Ja"}}\n' * 3
            + '{"translation": {"en": "Yes", "fr": "Oui"}}\n',
        ),
    ],
)
def test_stated_columns_and_languages_select_the_pair(workspace, name, content):
    assert list_kept_pairs(ingest_files(workspace, {name: content})) == [("Yes", "Oui")]


def test_identifier_column_is_not_indonesian_beside_a_target_column(workspace):
    files = {"a.csv": "id,source,target\ngreeting,Hello,Halo\n"}
    assert list_kept_pairs(ingest_directory(workspace, files, target="id")) == [("Hello", "Halo")]


def test_unescaped_line_break_separates_words(workspace):
    content = create_xliff("fr", (1, "one<br/>two", "un<br/>deux"))
    assert list_kept_pairs(ingest_files(workspace, {"a.xlf": content})) == [("one two", "un deux")]


@pytest.mark.parametrize("language", ["es-INT", "es-ES_tradnl"])
def test_trados_spanish_tags_are_spanish(workspace, language):
    files = {"a.xlf": create_xliff(language, (1, "Yes", "Sí"))}
    assert list_kept_pairs(ingest_directory(workspace, files, target="es")) == [("Yes", "Sí")]


@pytest.mark.parametrize(
    "template",
    [
        '<SRCSET><DOC docid="a"><seg id="1">{}</seg><seg id="2">{}</seg></DOC></SRCSET>',
        '<tstset><doc docid="a"><seg id="1">{}</seg><seg id="2">{}</seg></doc></tstset>',
        '<doc docid="a">\n<seg id="1">{}</seg>\n<seg id="2">{}</seg>\n</doc>\n',
        '<srcset><doc><seg id="1">{}</seg></doc><doc><seg id="1">{}</seg></doc></srcset>',
    ],
)
def test_sgml_dialects_are_paired_by_segment(workspace, template):
    files = {"a.en.sgm": template.format("Yes", "No"), "a.fr.sgm": template.format("Oui", "Non")}
    assert list_kept_pairs(ingest_files(workspace, files)) == [("Yes", "Oui"), ("No", "Non")]


def test_wmt_segment_ids_may_restart_in_each_paragraph(workspace):
    template = '<p><seg id="1">{}</seg></p><p><seg id="1">{}</seg></p>'
    content = (
        f'<dataset><doc><src lang="en">{template.format("Yes", "No")}</src>'
        f'<ref lang="fr">{template.format("Oui", "Non")}</ref></doc></dataset>'
    )
    assert list_kept_pairs(ingest_files(workspace, {"a.xml": content})) == [
        ("Yes", "Oui"),
        ("No", "Non"),
    ]


@pytest.mark.parametrize(("name", "separator"), [("a.tsv", "\t"), ("a.csv", ",")])
def test_header_repeated_with_swapped_sides_is_rejected(workspace, name, separator):
    content = "en,fr\nYes,Oui\nfr,en\nNon,No\n".replace(",", separator)
    with pytest.raises(UserError, match=":3 repeats the header"):
        ingest_files(workspace, {name: content})


def test_table_named_like_documentation_is_read(workspace):
    assert list_kept_pairs(ingest_directory(workspace, {"notice.txt": "Yes\tOui\n"})) == [
        ("Yes", "Oui")
    ]
