import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.corpora import make_toy_pairs

from pipeline import Translator
from pipeline.errors import UserError
from pipeline.models.bundle import Bundle
from pipeline.search import batching
from pipeline.tokenization.special_tokens import EOS, EXCLUDED_TOKEN_LOG_PROB

PAIRS = make_toy_pairs(40, seed=11, max_length=5)
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))


def test_copied_bundle_reproduces_reported_translations(trained, tmp_path):
    copy = shutil.copytree("model", tmp_path / "mön modèle")
    sources, reported = (
        trained.read_text(f"reports/translations/test{suffix}.txt") for suffix in (".src", "")
    )
    assert Translator.load(copy).translate(sources.splitlines()) == reported.splitlines()
    assert trained.run_cli("translate", "--model", str(copy), input=sources).stdout == reported


def test_input_is_normalized_as_in_training(trained):
    lines = ["\ufeffRED\u00a0 Cat\r\n", "red cat"]
    unnormalized, normalized = Translator.load("model").n_best(lines)
    assert unnormalized != normalized
    trained.set_params(clean={"lowercase": True}, train={"max_steps": 2, "validations": 1})
    trained.run_stages("train", start="clean")
    unnormalized, normalized = Translator.load("model").n_best(lines)
    assert unnormalized == normalized  # including `log_prob`
    assert normalized[0].log_prob < 0


@pytest.mark.parametrize("ending", ["", "\n"])
def test_output_has_one_line_per_input_line(trained, ending):
    output = trained.run_cli("translate", input=f"red cat\r\n\n \nblue\u2028dog{ending}").stdout
    assert output == "rouge chat\n\n\nbleu chien\n"
    assert trained.run_cli("translate", input="").stdout == ""


def test_overlong_line_is_split_and_flagged(trained):
    text = "red cat\n" + "big dog sees water " * 125 + "\nblue bird\n"
    result = trained.run_cli("translate", input=text)
    first, long, last = result.stdout.splitlines()
    assert (first, last) == ("rouge chat", "bleu oiseau")
    assert len(long.split()) > 300
    assert "line 2: longer than any source in training" in result.stderr
    records = map(
        json.loads, trained.run_cli("translate", "--jsonl", input=text).stdout.splitlines()
    )
    assert [(record["overlong"], record["parts"] > 1) for record in records] == [
        (False, False),
        (True, True),
        (False, False),
    ]


def test_overlong_line_is_translated_per_sentence(trained):
    translator = Translator.load("model")
    sentences = ["Big red cat sees water.", "Small dog eats tree!"]
    assert translator.translate([" ".join(sentences)]) == [
        " ".join(translator.translate(sentences))
    ]


def test_n_best_log_probs_match_score(trained):
    record = json.loads(
        trained.run_cli("translate", "--jsonl", "--n-best", "4", input="red cat\n").stdout
    )
    scores = [entry["score"] for entry in record["n_best"]]
    assert scores == sorted(scores, reverse=True)
    assert len(scores) == 4
    correct_log_prob, incorrect_log_prob = Translator.load("model").score(
        ["red cat"] * 2, [record["text"], "bleu chien"]
    )
    assert correct_log_prob == pytest.approx(record["log_prob"], abs=1e-4)
    assert incorrect_log_prob < correct_log_prob + math.log(0.01)


def test_piped_lines_are_translated_before_eof(trained):
    command = [Path(sys.executable).parent / "pairloom", "translate"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        for source, target in ((b"red cat\n", b"rouge chat\n"), (b"blue dog\n", b"bleu chien\n")):
            process.stdin.write(source)
            assert process.stdout.readline() == target
    assert process.returncode == 0


def test_invalid_arguments_raise_descriptive_errors(trained):
    translator = Translator.load("model")
    with pytest.raises(TypeError, match="list of lines"):
        translator.translate("red cat")
    with pytest.raises(UserError, match="Did you mean `beam`"):
        translator.translate(["red cat"], baem=2)
    with pytest.raises(UserError, match="2 sources and 1 targets"):
        translator.score(["a", "b"], ["x"])
    with pytest.raises(UserError, match="line 2, is not UTF-8"):
        trained.run_cli("translate", input=b"red cat\n\xff\n")
    with pytest.raises(UserError, match=r"`model\.kind` to transformer"):
        trained.run_cli("export")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", b"\0" * 20, "model.safetensors is corrupt"),
        ("source.model", b"\xff" * 20, "source.model is corrupt"),
        ("model.json", b'{"format_version": 99}', "format version 99"),
        ("model.json", b'{"format_version": 1}', "model.json is corrupt"),
    ],
)
def test_corrupt_or_newer_bundle_is_rejected(trained, file, content, message):
    trained.write_file(f"model/{file}", content)
    with pytest.raises(UserError, match=message):
        Translator.load("model")


def test_export_matches_bundle_and_does_not_import_torch(trained):
    trained.set_params(
        model={"kind": "transformer", "transformer": {"width": 48, "decoder_layers": 2}}
    )
    trained.run_stages("train", start="train")
    trained.run_cli("export", "float")
    trained.run_cli("export", "int8", "--int8")
    # CTranslate2's search masks PAD and BOS before the softmax.
    masked_bundle = Bundle.load(trained.root / "model")
    masked_bundle.model.head.bias.data[:EOS] = -1000
    masked_bundle.save(trained.root / "masked")
    bundle, masked, exported, quantized = map(Translator.load, ("model", "masked", "float", "int8"))
    for options in ({"beam": 1}, {"beam": 1, "max_length": 2}, {"beam": 3}):
        expected, actual = (
            [translations[0] for translations in translator.n_best(SOURCES, **options)]
            for translator in (masked, exported)
        )
        matches = [
            (a, b)
            for a, b in zip(expected, actual, strict=True)
            if (a.text, a.cut_off) == (b.text, b.cut_off)
        ]
        assert len(matches) >= (40 if options["beam"] == 1 else 37)
        assert [b.log_prob for _, b in matches] == pytest.approx(
            [a.log_prob for a, _ in matches], abs=1e-3
        )
    assert exported.score(SOURCES, TARGETS) == pytest.approx(
        bundle.score(SOURCES, TARGETS), abs=1e-3
    )
    excluded_token_scores = bundle.score(TARGETS, SOURCES)
    assert max(excluded_token_scores) < EXCLUDED_TOKEN_LOG_PROB
    assert exported.score(TARGETS, SOURCES) == pytest.approx(excluded_token_scores, abs=1e-3)
    assert quantized.score(SOURCES, TARGETS) == pytest.approx(
        bundle.score(SOURCES, TARGETS), abs=0.5
    )
    code = "import sys, pipeline; pipeline.Translator.load('int8').translate(['red', ''])"
    trained.run_subprocess("python", "-c", f"{code}; sys.exit('torch' in sys.modules)")
    with pytest.raises(UserError, match="already exists"):
        trained.run_cli("export", "float")
    with pytest.raises(UserError, match="which the pipeline deletes"):
        trained.run_cli("export", "model")


def test_threaded_batches_match_single_batch(trained, monkeypatch):
    translator = Translator.load("model")
    lines = [source for source, _ in make_toy_pairs(60, seed=3)]
    expected = translator.translate(lines)
    monkeypatch.setitem(batching._BATCH_TOKENS, "cpu", 200)
    torch.set_num_threads(2)
    try:
        assert translator.translate(lines) == expected
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
