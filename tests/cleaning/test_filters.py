"""The noise filters, corpus checks and alignment model of the `clean` stage."""

import json
import random
from collections import Counter
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from support.cleaning import clean_pairs
from support.corpora import make_toy_pairs
from support.reading import ingest_files, list_kept_pairs

from pipeline.cleaning import alignment, lexicon
from pipeline.cleaning.lexicon import EncodedStems, Lexicon, build_stem_vocabulary, extract_stems
from pipeline.errors import UserError
from pipeline.storage import partitions
from pipeline.storage.notes import read_notes

FRENCH = [
    ("The children are playing in the garden.", "Les enfants jouent dans le jardin."),
    ("I would like a cup of coffee, please.", "Je voudrais une tasse de café, s'il vous plaît."),
    ("We are going to the station this evening.", "Nous allons à la gare ce soir avec eux."),
    ("She has never seen the sea in winter.", "Elle n'a jamais vu la mer en hiver."),
    ("They bought a very old house last year.", "Ils ont acheté une très vieille maison."),
    ("You should not believe everything he says.", "Tu ne devrais pas croire tout ce qu'il dit."),
]
VALID_EDGE_CASES = [
    ("OK", "OK"), ("Tom!", "Tom !"), ("It's 8:30.", "Il est 8 h 30."), ("SÃO PAULO", "À SÃO PAULO"),
    ("See https://example.org/" + "a/b" * 30, "Voir https://example.org/" + "a/b" * 30),
]  # fmt: skip


def make_synthetic_pairs(pair_count, seed=0):
    """Word-for-word pairs over a 400-word vocabulary, which is large enough to learn alignment."""
    rng = random.Random(seed)
    words = [["".join(rng.choices("abcdefghiklmnoprstu", k=5)) for _ in "st"] for _ in range(400)]
    rows = (rng.sample(words, rng.randint(5, 12)) for _ in range(pair_count))
    return [tuple(" ".join(side) for side in zip(*row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("pair", "reason", "disabled_setting"),
    [
        (
            ("the children are  playing in THE garden.", FRENCH[0][1]),
            "duplicate",
            {"duplicates": False},
        ),
        (("Not translated", "not translated"), "copy", {"copies": False}),
        (("It is summer.", "C'est l'Ã©tÃ©."), "bad_encoding", {"broken_encoding": False}),
        (
            ("Call us today.", "#@ 0x1F ** 4471-9 ||"),
            "non_letters",
            {"min_letter_share": None},
        ),
        (("A " + "word" * 13, "Un " + "mots" * 13), "long_word", {"max_word_length": None}),
        (("Good morning.", "Доброе утро."), "wrong_script", {"wrong_script": False}),
        (
            ("The dog sleeps under the table.", "Der Hund schläft unter dem Tisch."),
            "wrong_language",
            {"wrong_language": False},
        ),
    ],
)
def test_filter_drops_only_noisy_pair_and_can_be_disabled(
    workspace, pair, reason, disabled_setting
):
    valid_pairs = FRENCH + VALID_EDGE_CASES
    assert clean_pairs(workspace, [*valid_pairs, pair]) == ["kept"] * len(valid_pairs) + [reason]
    assert clean_pairs(workspace, [*valid_pairs, pair], **disabled_setting)[-1] == "kept"


@pytest.mark.parametrize(
    ("language", "targets"),
    [
        (
            "zh",
            ["孩子们在花园里玩。", "请给我一杯咖啡。", "我们今晚去车站。" * 4, "她用iPhone拍海。"],
        ),
        (
            "ja",
            [
                "子供たちは庭で遊んでいる。",
                "コーヒーを一杯ください。",
                "今晩駅行。",
                "冬の海を見たことがない。",
            ],
        ),
        ("hi", ["बच्चे बगीचे में खेल रहे हैं।", "मुझे एक कप कॉफ़ी चाहिए।", "हम आज शाम स्टेशन जा रहे हैं।"]),
        (
            "hi",
            [
                "bachche bageeche mein khel rahe hain",
                "mujhe ek kap kofee chaahie",
                "ham aaj shaam ja rahe hain",
            ],
        ),
        ("th", ["เด็กๆกำลังเล่นอยู่ในสวน", "ขอกาแฟหนึ่งแก้วครับ", "เย็นนี้เราจะไปสถานี"]),
        ("ar", ["الأطفال يلعبون في الحديقة.", "أريد فنجان قهوة من فضلك."]),
        (
            "gsw",
            [
                "D Chind spiled im Garte.",
                "Ich hett gern e Tasse Kafi, bitte schön.",
                "Mir gönd hüt am Abig uf de Bahnhof.",
            ],
        ),
    ],
)
def test_clean_text_in_any_script_is_kept(workspace, language, targets):
    workspace.set_params(languages={"target": language})
    assert set(
        clean_pairs(
            workspace, [(pair[0], target) for pair, target in zip(FRENCH, targets, strict=False)]
        )
    ) == {"kept"}


def test_unknown_or_misdeclared_language_adds_note_without_raising(workspace):
    workspace.set_params(languages={"target": "xh"})
    untranslated = [(english, f"{english} Now.") for english, _ in FRENCH]
    assert clean_pairs(workspace, make_synthetic_pairs(200) + untranslated).count("kept") > 190
    workspace.set_params(languages={"target": "es"})
    assert set(clean_pairs(workspace, FRENCH)) == {"kept"}
    workspace.run_stages("audit", start="vocab")
    assert "is identified as fr, not es" in workspace.read_text("reports/audit.html")


def test_unrelated_real_sentences_raise(workspace, shared_data):
    en, de = (
        (shared_data / f"multi30k/tok/train.lc.norm.tok.{code}").read_text().splitlines()
        for code in ("en", "de")
    )
    workspace.set_params(languages={"target": "de"})
    with pytest.raises(UserError, match="no better than randomly paired sentences"):
        clean_pairs(workspace, list(zip(en[:3000], de[9000:12000], strict=True)))


def test_swapped_sides_raise(workspace):
    with pytest.raises(UserError, match=r"`corpora\.own` look swapped.*`columns`"):
        clean_pairs(workspace, [pair[::-1] for pair in FRENCH])
    assert set(clean_pairs(workspace, [pair[::-1] for pair in FRENCH], check_corpora=False)) == {
        "kept"
    }


@pytest.mark.parametrize(
    ("missing_index", "location"), [(0, "own.tsv:1 on"), (800, r"own.tsv:[78]\d\d on")]
)
def test_shifted_sides_raise_with_approximate_line(workspace, missing_index, location):
    sources, targets = map(list, zip(*make_toy_pairs(2400), strict=True))
    targets.insert(
        missing_index + 700, targets.pop(missing_index)
    )  # the sides realign after 700 rows
    with pytest.raises(
        UserError, match=f"{location}: each translation appears to be 1 line.* above"
    ):
        clean_pairs(workspace, list(zip(sources, targets, strict=True)))


@pytest.mark.parametrize("sample_size", [100_000, 1200])
def test_misaligned_pairs_are_dropped_scored_and_reported(workspace, monkeypatch, sample_size):
    monkeypatch.setattr(alignment, "SAMPLE_PAIRS", sample_size)
    monkeypatch.setattr(partitions, "MAX_ROWS", 700)
    pairs = make_synthetic_pairs(2000)
    noise = [
        (source, target)
        for (source, _), (_, target) in zip(pairs[1600:1800], pairs[1800:], strict=True)
    ]
    outcomes = clean_pairs(workspace, pairs[:1600] + noise, wrong_language=False)
    assert outcomes[:1600].count("misaligned") <= 8
    assert outcomes[1600:].count("misaligned") >= 180
    workspace.run_stages("audit", start="vocab")
    scores = workspace.read_table("ledger").groupby("fate").alignment
    assert scores.max()["dropped"] < scores.min()["train"]
    section = workspace.run_cli("audit").output.partition("Alignment")[2].partition("Padding")[0]
    assert "dropped" in section
    assert "kept" in section
    assert "misaligned" not in clean_pairs(workspace, pairs[:1600] + noise, misaligned=False)


def test_alignment_filter_drops_nothing_from_unscorable_corpus(workspace):
    glossary = [(f"term{index:04x}"[::-1], f"mot{index * 7:04x}"[::-1]) for index in range(800)]
    unrelated = [
        (source, target)
        for (source, _), (_, target) in zip(
            make_synthetic_pairs(800), make_synthetic_pairs(800, 1), strict=True
        )
    ]
    for pairs in (glossary, unrelated):
        assert "misaligned" not in clean_pairs(workspace, pairs)


def test_lexicon_matches_reference_ibm_model_1(monkeypatch):
    monkeypatch.setattr(lexicon, "BATCH_CELL_COUNT", 100)
    sides = [extract_stems(pa.array(side)) for side in zip(*make_toy_pairs(60), strict=True)]
    given, predicted = (
        EncodedStems.from_stems(side, build_stem_vocabulary(side)) for side in sides
    )
    pairs = [
        [ids[ids > 0].tolist() for ids in pair]
        for pair in zip(given.ids, predicted.ids, strict=True)
    ]
    frequency = Counter(word for _, words in pairs for word in words)
    unigram = {word: count / frequency.total() for word, count in frequency.items()}
    table = {
        (given_id, predicted_id): unigram[predicted_id]
        for given_id in range(1, 16)
        for predicted_id in unigram
    }
    for _ in range(5):
        counts = Counter()
        for given_ids, predicted_ids in pairs:
            for given_id, predicted_id in product(given_ids, predicted_ids):
                counts[given_id, predicted_id] += table[given_id, predicted_id] / (
                    unigram[predicted_id] + sum(table[other, predicted_id] for other in given_ids)
                )
        table = {
            (given_id, predicted_id): (counts[given_id, predicted_id] + 2 * unigram[predicted_id])
            / (sum(counts[given_id, other] for other in unigram) + 2)
            for given_id, predicted_id in table
        }
    expected = [
        sum(
            np.log(
                0.2
                + 0.8
                * np.mean([table[given_id, predicted_id] for given_id in given_ids])
                / unigram[predicted_id]
            )
            for predicted_id in predicted_ids
        )
        for given_ids, predicted_ids in pairs
    ]
    assert Lexicon(given, predicted).compute_log_odds(given, predicted) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize(
    ("files", "target"),
    [
        (["multi30k/raw/train.en.gz", "multi30k/raw/train.de.gz"], "de"),
        (["tatoeba-cmn/cmn-eng.zip"], "zh"),
    ],
)
def test_default_filters_drop_under_1_percent_of_real_corpora(
    workspace, shared_data, files, target
):
    paths = [str(shared_data / file) for file in files]
    corpus = {"files": paths, "use": "train", "rows": [15_001, 21_000]}
    workspace.set_params(languages={"target": target}, corpora={"own": corpus})
    workspace.run_stages(until="clean")
    reasons = workspace.read_table("clean/fates").reason.fillna("kept")
    reasons = reasons[reasons != "outside_rows"]
    assert len(reasons) == 6000
    assert (~reasons.isin(["kept", "duplicate"])).mean() < 0.01


@pytest.mark.parametrize("format", ["tsv", "tmx"])
def test_exported_pairs_round_trip_through_ingest(workspace, format):
    workspace.add_corpus([('a  <b> & "c"', "=x"), ("d", ""), ('"e', "y")], use="train")
    workspace.run_stages(until="audit")
    exported = workspace.run_cli("pairs", "--exact", "--format", format).stdout_bytes
    assert list_kept_pairs(ingest_files(workspace, {f"again.{format}": exported})) == [
        ('a <b> & "c"', "=x"),
        ('"e', "y"),
    ]


def test_exported_dropped_rows_escape_spreadsheet_formulas(workspace):
    workspace.add_corpus([("a", "b"), ("=SUM(A1)", ""), ('"open', "")], use="train")
    workspace.run_stages(until="audit")
    lines = workspace.run_cli("pairs", "--fate", "dropped").stdout.splitlines()
    assert lines[1:] == [
        "'=SUM(A1)\t\tempty\town:2\town.tsv\t2",
        '"""open"\t\tempty\town:3\town.tsv\t3',
    ]


def read_clean_notes(workspace):
    return "\n".join(read_notes(workspace.root / "data/clean"))


@pytest.mark.parametrize(
    ("target", "pairs"),
    [
        (
            "fr",
            [
                ("Call 555-123-4567.", "Appelez le 555-123-4567."),
                ("Price: $1,299.99", "Prix : 1 299,99 $"),
                ("Art. 12(3)(b), 2016/679", "Art. 12, § 3, b), 2016/679"),
                ("<b>%1$s</b> &gt; <i>Go</i>", "<b>%1$s</b> &gt; <i>Aller</i>"),
                (f"Hash {'3f9a' * 16}", f"Empreinte {'3f9a' * 16}"),
                ("\x1b[1mError\x1b[0m", "\x1b[1mErreur\x1b[0m"),
                ("Bugs: %s", "Bogues : %s, " + "translation-team-fr@lists.example.org, " * 4),
                ("He said “summer…”", "Il a dit «été…»"),
            ],
        ),
        ("ar", [("Tel. 0123456789012", "هاتف ٠١٢٣٤٥٦٧٨٩٠١٢")]),
        (
            "be",
            [
                ("The book is on the table.", "Кніга ляжыць на стале."),
                ("We are going home tomorrow.", "Мы заўтра едзем дадому."),
                ("My mother works at school.", "Мая маці працуе ў школе."),
                ("Our team won", "Наша каманда перамагла"),
                ("Unknown command %s", "Невядомая каманда %s"),
                ("GNOME Display Manager (GDM)", "GNOME Display Manager"),
            ],
        ),
        (
            "th",
            [
                (
                    "The folder cannot be opened because it is not local",
                    "ไม่สามารถเปิดโฟลเดอร์ที่กำหนดได้ เพราะไม่ใช่โฟลเดอร์ในเครื่องนี้",
                ),
                ("Thank you very much", "ขอบคุณมากครับ"),
            ],
        ),
    ],
)
def test_valid_pairs_of_a_small_corpus_are_kept(workspace, target, pairs):
    workspace.set_params(languages={"target": target})
    assert clean_pairs(workspace, pairs) == ["kept"] * len(pairs)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Déjà vu", "cp1252"), ("Le café", "mac_roman"), ("Привет, мир", "cp1251"), ("猫", "latin-1")],
)
def test_mojibake_is_dropped(workspace, text, encoding):
    pair = "Some text", text.encode().decode(encoding)
    assert clean_pairs(workspace, [*FRENCH, pair])[-1] == "bad_encoding"


@pytest.mark.parametrize("target", ["gl", "ext"])  # listed as related; detected from word overlap
def test_close_languages_may_share_a_phrase_but_not_a_paragraph(workspace, target):
    workspace.set_params(languages={"source": "es", "target": target})
    pairs = [
        ("La casa grande está cerca de la costa.", "A casa grande está preto da costa."),
        ("Mi amigo vive en una cidade pequeña.", "O meu amigo vive nunha cidade pequena."),
        ("Hoy comemos pan con tomate.", "Hoxe comemos pan con tomate."),
        ("Abrir documento", "Abrir documento"),
        ("Este texto largo nunca fue traducido por ninguna de las personas del equipo.",) * 2,
    ]
    assert clean_pairs(workspace, pairs) == ["kept"] * 4 + ["copy"]


def test_shared_numbers_align_a_templated_corpus(workspace):
    pairs = [
        (
            f"This is plain sentence number {index} of the file.",
            f"Voici la phrase numéro {index} du fichier.",
        )
        for index in range(1000)
    ]
    assert set(clean_pairs(workspace, pairs)) == {"kept"}
    assert workspace.read_table("clean/fates").alignment.min() > 3


def test_shared_rare_stems_match_set_intersection():
    rng = random.Random(0)
    rows = [[rng.sample(range(20), rng.randint(0, 8)) for _ in range(200)] for _ in "st"]
    src, tgt = (
        EncodedStems.from_stems(
            extract_stems(pa.array([" ".join(map(str, row)) for row in side])), pa.array(["0"])
        )
        for side in rows
    )
    expected = [len(set(left) & set(right) - {0}) for left, right in zip(*rows, strict=True)]
    assert src.count_shared_rare_stems(tgt).tolist() == expected


def test_skipped_filters_add_notes(workspace):
    workspace.set_params(languages={"target": "sr"})
    assert set(clean_pairs(workspace, make_synthetic_pairs(40))) == {"kept"}
    notes = read_clean_notes(workspace)
    assert "`misaligned` filter was skipped for `corpora.own`: it needs 500" in notes
    assert "`wrong_language` filter was skipped for the targets of `corpora.own`" in notes
    assert "no single script is known for sr" in notes
    assert json.loads(workspace.read_text("data/clean/alignment_thresholds.json")) == {}


def test_suspects_are_dropped_only_if_corpus_has_confirmed_noise(workspace):
    suspect = "Red", "rouge " * 9
    confirmed = [(f"Blue {index}", "bleu " * 40) for index in range(3)]
    assert clean_pairs(workspace, [suspect, *make_toy_pairs(100)])[0] == "kept"
    assert clean_pairs(workspace, [suspect, *make_toy_pairs(100), *confirmed])[0] == "length_ratio"
