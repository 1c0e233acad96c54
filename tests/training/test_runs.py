"""End-to-end training runs on the toy corpus."""

import shutil
import sys
import unicodedata

import pytest
import torch
from sacrebleu import corpus_chrf
from support.corpora import make_toy_pairs
from support.workspace import TINY_TRAINING

from pipeline import Translator
from pipeline.errors import UserError
from pipeline.models.bundle import Bundle
from pipeline.models.device import select_device
from pipeline.storage import layout
from pipeline.storage.heldout import HeldOutSet, read_held_out_sets, write_held_out_sets
from pipeline.training.run import set_up_training
from pipeline.training.validation import ValidationScores, Validator
from pipeline.workspace.schema import load_params


def test_default_model_converges_and_writes_metrics(trained):
    assert trained.read_metrics("test")["test"]["bleu"] > 85
    metrics = trained.read_metrics("train")
    assert (metrics["steps"], metrics["device"]) == (150, select_device().type)
    assert metrics["precision"] == "fp32"
    assert metrics["valid_bleu"] > 80
    assert metrics["auto"]["model"] == {"rnn": {"embedding": 48, "layers": 1, "decoder_layers": 1}}


@pytest.mark.parametrize(
    "changes",
    [
        {
            "model": {"kind": "transformer", "transformer": {"width": 48}},
            "train": {"max_steps": 300},
        },
        {
            "train": {
                "batch_tokens": "auto",
                "batch_sentences": 32,
                "optimizer": "adam",
                "init": "xavier",
                "learning_rate": 0.02,
                "loss": "sentence",
            }
        },
        {"train": {"teacher_forcing": {"schedule": "linear", "floor": 0.0}}},
    ],
    ids=["transformer", "textbook", "scheduled"],
)
def test_alternative_settings_converge(trained, changes):
    trained.set_params(**changes)
    trained.run_stages("train", start="train")
    assert trained.read_metrics("train")["valid_bleu"] > 60


def test_copy_head_copies_out_of_vocabulary_word(workspace):
    pairs = [
        (f"{src} name{index}", f"name{index} {tgt}")
        for index, (src, tgt) in enumerate(make_toy_pairs(500, max_length=3))
    ]
    workspace.add_corpus(pairs)
    workspace.set_params(**TINY_TRAINING)
    workspace.set_params(
        vocab={"kind": "word", "shared": False, "word": {"min_frequency": 2}},
        model={"head": "copy"},
    )
    workspace.run_stages(until="train")
    assert Translator.load("model").translate(["red cat Zanzibar"]) == ["Zanzibar rouge chat"]
    assert workspace.read_metrics("train")["valid_bleu"] > 80


@pytest.mark.parametrize(("keep", "step"), [("best", 4), ("last", 8)])
def test_early_stopping_selects_checkpoint_by_keep_setting(trained, monkeypatch, keep, step):
    chrf_scores, validated_weights = iter([1, 5, 4, 3]), []

    def score(self, model, reduction):
        validated_weights.append(model.head.weight.detach().clone())
        return ValidationScores(
            1.0, 1.0, valid_bleu=len(validated_weights), valid_chrf=next(chrf_scores)
        )

    monkeypatch.setattr(Validator, "score", score)
    trained.set_params(train={"max_steps": 2000, "validations": 1000, "patience": 2, "keep": keep})
    trained.run_stages("train", start="train")
    metrics = trained.read_metrics("train")
    assert (metrics["steps"], metrics["kept_step"]) == (8, step)
    assert torch.equal(
        Bundle.load(layout.MODEL).model.head.weight, validated_weights[step // 2 - 1]
    )


def test_length_limit_does_not_change_auto_hyperparameters(trained):
    def set_up_with_limit(limit):
        auto_settings = {"max_steps": None, "batch_tokens": "auto"}
        trained.set_params(
            lengths={"max_target": limit}, train=auto_settings, model={"dropout": "auto"}
        )
        trained.run_stages("shard", start="shard")
        setup = set_up_training(load_params().model, load_params().train)
        return setup.hyperparameters, setup.shards.row_count

    (unlimited, row_count) = set_up_with_limit(None)
    (limited, limited_row_count) = set_up_with_limit(5)
    assert unlimited == limited
    assert limited_row_count < row_count / 2


@pytest.mark.parametrize("language", ["jpn", "ko-KR"])
def test_validation_runs_without_optional_tokenizers(trained, monkeypatch, language):
    for module, tokenizer in (("MeCab", "ja"), ("mecab_ko", "ko")):
        monkeypatch.setitem(sys.modules, module, None)
        monkeypatch.delitem(sys.modules, f"sacrebleu.tokenizers.tokenizer_{tokenizer}_mecab", False)
    trained.set_params(languages={"target": language}, train={"max_steps": 2})
    trained.run_stages("train", start="train")
    assert trained.read_metrics("train")["valid_chrf"] > 0


def test_validation_chrf_matches_sacrebleu_on_normalized_references(trained):
    [(name, valid)] = read_held_out_sets(layout.HELD_OUT / "valid").items()
    references = [[f"{texts[0]} été"] for texts in valid.references]
    references[0] += ["rouge"] * 50
    stored_references = [
        [unicodedata.normalize("NFD", text).replace(" ", " \u200b") for text in texts]
        for texts in references
    ]
    write_held_out_sets(
        {name: HeldOutSet(valid.sources, stored_references)}, layout.HELD_OUT / "valid"
    )
    trained.set_params(train={"max_steps": 30})
    trained.run_stages("train", start="train")
    hypotheses = Translator.load("model").translate(valid.sources, beam=1)
    expected = corpus_chrf(
        hypotheses, HeldOutSet(valid.sources, references).make_reference_streams()
    )
    assert trained.read_metrics("train")["valid_chrf"] == round(expected.score, 2)


def test_fine_tuning_without_improvement_keeps_base_weights(trained, capsys):
    shutil.copytree("model", "base")
    # These targets extend the output vocabulary, which the kept model must not inherit.
    trained.add_corpus(
        [(f"{source} {target}", source) for source, target in make_toy_pairs(9)],
        "extra",
        use="train",
    )
    trained.set_params(clean={"check_corpora": False, "wrong_language": False})
    trained.set_params(train={"init_from": "base", "max_steps": 2, "learning_rate": 1.0})
    trained.run_stages(until="train")
    metrics = trained.read_metrics("train")
    assert (metrics["steps"], metrics["kept_step"]) == (2, 0)
    assert metrics["valid_chrf"] > 80
    assert "its weights are kept" in capsys.readouterr().out
    actual, expected = (trained.root / name / layout.WEIGHTS_FILE for name in ("model", "base"))
    assert actual.read_bytes() == expected.read_bytes()


def test_pipeline_runs_without_held_out_sets(workspace):
    workspace.add_corpus(make_toy_pairs(4))
    workspace.set_params(train={"max_steps": 2})
    workspace.run_stages(until="report")
    assert workspace.read_metrics("test") == {}
    assert "no test sentences" in workspace.run_cli("summary").output


def test_fine_tuning_inherits_base_weights_and_vocabularies(trained):
    shutil.copytree("model", "base")
    trained.add_corpus(make_toy_pairs(300, seed=6))
    trained.set_params(vocab={"size": 60}, model={"rnn": {"hidden": "auto"}})
    trained.set_params(train={"init_from": "base", "max_steps": 2, "learning_rate": 1e-5})
    trained.run_stages(until="train")
    assert trained.read_metrics("train")["valid_bleu"] > 80
    assert (trained.root / "model/source.model").read_bytes() == (
        trained.root / "base/source.model"
    ).read_bytes()
    for changes, message in [
        ({"model": {"rnn": {"cell": "lstm"}}}, r"Set `model\.rnn\.cell` to gru"),
        ({"clean": {"lowercase": True}}, r"Set `clean\.lowercase` to false"),
        (
            {"train": {"init_from": "model"}},
            r"train\.init_from: model is in model, which .* deletes",
        ),
    ]:
        trained.set_params(**changes)
        with pytest.raises(UserError, match=message):
            trained.run_stages(until="train")
