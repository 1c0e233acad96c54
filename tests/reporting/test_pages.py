import re
from html.parser import HTMLParser

from support.corpora import make_toy_pairs

INJECTION_TEXT = '<script>alert("x")</script> {{ 7*7 }} `&amp;` שלום 你好'


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.urls, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_pages_are_self_contained_and_escape_corpus_text(trained):
    trained.add_corpus(
        [(INJECTION_TEXT, INJECTION_TEXT), *make_toy_pairs(3, seed=7)], name="records", use="test"
    )
    trained.add_corpus([(INJECTION_TEXT, "x")], name="more", use="train")
    trained.set_params(train={"max_steps": 2}, lengths={"max_target": 6, "overlong": "cut"})
    trained.run_stages(until="report")
    for name in ("audit", "report"):
        page = ParsedPage(trained.read_text(f"reports/{name}.html"))
        assert INJECTION_TEXT in page.text
        assert "script" not in page.tags
        assert sum(url.startswith("data:image/svg") for url in page.urls) >= 4
        assert all(re.match(r"data:|#|audit\.html$", url) for url in page.urls)
    audit = ParsedPage(trained.read_text("reports/audit.html"))
    assert "del" in audit.tags
    eos_lost_count = trained.read_metrics("data")["truncation"]["target"]["eos_lost"]
    assert f"({eos_lost_count}) lost their EOS token" in audit.text


def test_report_contains_scores_attention_and_auto_values(trained):
    text, scores = (
        ParsedPage(trained.read_text("reports/report.html")).text,
        trained.read_metrics("test")["test"],
    )
    for expected in (
        f"BLEU is {scores['bleu']:.2f}",
        scores["signature"],
        "Attention",
        "rnn.embedding: auto (48)",
    ):
        assert expected in text


def test_tracked_reports_contain_no_corpus_text(trained):
    for name in trained.compute_checksums("reports/metrics", "reports/plots"):
        assert not re.search(r"\b(cat|chat|bird|oiseau)\b", trained.read_text(name))


def test_shapes_shows_inputs_above_labels(trained):
    output = trained.run_cli("shapes").output
    batch_size, target_length = re.search(r"B = (\d+) rows.* T = (\d+)", output).groups()
    assert re.search(rf"decoder -> features +\[{batch_size}, {target_length}, 48\]", output)
    assert output.count("encoder.embedding") == output.count("decoder.embedding") == 1
    inputs, labels = (
        re.search(rf"{row} +(.*)", output)[1].split() for row in ("decoder input", "\n label")
    )
    assert inputs == ["<s>", *labels[:-1]]


def test_report_explains_record_counts(trained):
    pairs = make_toy_pairs(300)
    trained.add_corpus(
        pairs + [(source, f"{target} bis") for source, target in pairs], rows=[101, 600]
    )
    trained.run_stages(until="audit")
    trained.run_stages("report", start="decode")
    text, data = (
        ParsedPage(trained.read_text("reports/report.html")).text,
        trained.read_metrics("data"),
    )
    assert "Of 500 records within rows" in text
    assert f"{data['pairs']['test']} test records make {data['held_out']['test']} sentences" in text
