"""The `auto` learning rate for fine-tuning."""

import shutil
from types import SimpleNamespace

import pytest
from support.corpora import make_toy_pairs

from pipeline.training.fine_tuning import compute_relative_length, scale_learning_rate


@pytest.mark.parametrize(
    ("base_loss", "relative_length", "expected"),
    [
        (0.3, 0.02, 0.0006),
        (3.1, 0.02, 0.0036),
        (5.8, 0.02, 0.006),
        (0.3, 0.4, 0.0024),
        (0.3, 9, 0.006),
    ],
)
def test_rate_increases_with_base_loss_and_run_length(base_loss, relative_length, expected):
    assert scale_learning_rate(0.006, base_loss, relative_length) == expected


@pytest.mark.parametrize(
    ("settings", "auto", "expected"),
    [
        ({"batch_tokens": 2000}, {}, 0.05),
        ({"batch_tokens": "auto"}, {"batch_tokens": 4000}, 0.025),
        ({"batch_tokens": "auto", "batch_sentences": 64}, {}, 0),
        ({"batch_tokens": 2000, "init_from": "earlier"}, {}, 0),
    ],
)
def test_relative_length_is_token_ratio_or_zero_if_unknown(settings, auto, expected):
    base = SimpleNamespace(training={"settings": settings, "auto": {"train": auto}, "steps": 300})
    assert compute_relative_length(base, step_count=30, batch_tokens=1000) == expected


@pytest.mark.parametrize(
    ("is_new_domain", "final_rate", "expected"),
    [(False, 0.0, 0.0006), (True, 0.0, 0.006), (False, 0.002, 0.002)],
)
def test_auto_rate_is_low_only_on_in_domain_data(trained, is_new_domain, final_rate, expected):
    base_chrf = trained.read_metrics("train")["valid_chrf"]
    shutil.copytree("model", "base")
    if is_new_domain:
        trained.add_corpus([(target, source) for source, target in make_toy_pairs(300, seed=6)])
        trained.set_params(clean={"check_corpora": False, "wrong_language": False})
    trained.set_params(train={"init_from": "base", "max_steps": 5, "learning_rate": "auto"})
    trained.set_params(train={"final_learning_rate": final_rate})
    trained.run_stages(until="train")
    metrics = trained.read_metrics("train")
    assert metrics["auto"]["train"]["learning_rate"] == expected
    assert is_new_domain or metrics["valid_chrf"] >= base_chrf
