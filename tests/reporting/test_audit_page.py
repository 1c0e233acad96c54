import html
import json
import random
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from support.corpora import WORDS, make_toy_pairs

from pipeline.audit.statistics import Audit
from pipeline.config.languages import Languages
from pipeline.reporting.audit_page import write_audit_page
from pipeline.reporting.trace_text import explain_records
from pipeline.sharding.settings import LengthSettings, ShardSettings
from pipeline.storage import layout
from pipeline.storage.files import write_json


def read_page_text():
    body = layout.AUDIT_PAGE.read_text(encoding="utf-8").partition("<body>")[2]
    body = re.sub(r"</?code>", "", body)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def make_long_pair(word_count):
    words = random.Random(word_count).choices(list(WORDS), k=word_count)
    return " ".join(words), " ".join(map(WORDS.get, words))


def test_examples_give_file_line_and_total(workspace):
    pairs = make_toy_pairs(30)
    workspace.write_file("corpus/a.tsv", "".join(f"{src}\t{tgt}\n" for src, tgt in pairs))
    workspace.write_file(
        "corpus/b/`x`<i>.tsv", "".join(f"{src}\t{tgt}\n" for src, tgt in pairs[:7])
    )
    workspace.set_params(corpora={"own": {"files": ["corpus"], "use": "train"}})
    workspace.run_stages(until="audit")
    text = read_page_text()
    assert "duplicate: 3 of 7" in text
    assert f"b/`x`<i>.tsv:2 own:32 {pairs[1][0]}" in text
    assert "pairloom pairs --fate dropped" in text
    assert "CORPUS:LINE" not in text
    assert explain_records("b/`x`<i>.tsv:2").startswith("own:32 is dropped as duplicate")


def test_unselected_rows_are_in_no_share(workspace):
    pairs = make_toy_pairs(200)
    pairs[5] = pairs[4]
    workspace.add_corpus([("en", "fr"), *pairs], use="train", rows=[1, 21])
    workspace.run_stages(until="audit")
    text = read_page_text()
    assert "Of 20 selected records, 19 are for training, 0 are held out and 1 (5.0%)" in text
    assert "180 outside_rows and 1 header" in text
    assert "outside_rows: " not in text
    assert "duplicate -1 5.0% 19" in text
    assert workspace.read_metrics("data")["pairs"]["dropped"] == 182


def test_held_out_sentences_and_skipped_alignment_are_explained(workspace):
    pairs = make_toy_pairs(20)
    workspace.add_corpus(pairs + [(src, f"{tgt} ici") for src, tgt in pairs])
    workspace.set_params(split={"test": 3, "valid": 0})
    workspace.run_stages(until="audit")
    text = read_page_text()
    assert "the 6 test records make 3 sentences" in text
    assert "own 0 0 Skipped" in text


def test_suggested_limits_and_losses_are_in_pairs_and_tokens(workspace):
    short_pairs = [pair for pair in make_toy_pairs(200, max_length=2) if pair[0].count(" ") == 1][
        :99
    ]
    workspace.add_corpus([*short_pairs, make_long_pair(102)], use="train")
    workspace.set_params(vocab={"kind": "word"}, lengths={"max_source": 9, "max_target": 9})
    workspace.run_stages(until="audit")
    text = read_page_text()
    assert (
        "1 of the 100 training pairs that cleaning kept (1.0%). drop loses 25.8% of source" in text
    )
    assert "a limit of 103 on both sides keeps 100.0%" in text
    assert "99% 3 3 3 74.2% 74.2%" in text
    assert "The longest dropped pairs: 1 of 1" in text
    assert "target limit  9 tokens" in explain_records("own.tsv:100")
    assert "<del>" not in workspace.read_text(layout.AUDIT_PAGE)
    output = workspace.run_cli("audit", "--coverage", "0.99", "--json").output
    limits = json.loads(output)["coverage"]
    assert (limits["both"], limits["both_by_tokens"]) == (3, 103)


def test_hundreds_of_notes_are_collapsed_and_escaped(workspace):
    workspace.add_corpus(make_toy_pairs(20), use="train")
    workspace.run_stages(until="shard")
    notes = [f"file{index}.tsv: read as cp1252." for index in range(300)]
    rare_note = f"Skipped `a`<script>\x1b[2J\u202e.txt, {'a long name, ' * 40}as it holds no pairs."
    write_json(layout.RECORDS / "_notes.json", {"notes": [*notes, rare_note]})
    write_json(layout.CLEAN / "_notes.json", {"notes": ["A filter was skipped.\x1b[2J"]})
    workspace.run_stages("audit", start="audit")
    page, terminal_output = (
        workspace.read_text(layout.AUDIT_PAGE),
        workspace.run_cli("audit").output,
    )
    assert all(note in page for note in notes)
    assert "<script>" not in page
    for visible_text in (html.unescape(page.partition("<details>")[0]), terminal_output):
        assert "12 of 301" in visible_text
        assert "Skipped `a`<script>\\x1b[2J\\u202e.txt" in visible_text
        assert "pairs." in visible_text.partition("Skipped `a`")[2].partition("From cleaning")[0]
        assert visible_text.count("read as cp1252") == 11
    for output in (page, terminal_output):
        assert "A filter was skipped.\\x1b[2J" in output


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("auto", "auto sets both limits to 4,096 tokens, the maximum that training accepts"),
        (None, "Training would stop: a row has 1,000,000 tokens"),
    ],
)
def test_page_stays_small_with_million_token_pair(workspace, limit, expected):
    workspace.add_corpus(make_toy_pairs(200), use="train")
    workspace.run_stages(until="shard")
    audit = Audit.load(
        LengthSettings(max_source=limit, max_target=limit), ShardSettings(buckets=64)
    )
    lengths = np.append(np.arange(2, len(audit.training) + 1), 1_000_000).astype(np.int32)
    audit = replace(audit, training=pa.table({"src_len": lengths, "tgt_len": lengths}))
    write_audit_page(audit, Languages(source="en", target="fr"), layout.AUDIT_PAGE)
    assert layout.AUDIT_PAGE.stat().st_size < 1 << 20
    assert expected in read_page_text()
    assert "Off the chart: 1 pair over" in read_page_text()
