"""Resolution of `auto` hyperparameters, and the estimate of training time."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from pipeline.models.settings import ModelSettings
from pipeline.storage.manifest import Manifest
from pipeline.training import progress
from pipeline.training.hyperparameters import resolve_hyperparameters
from pipeline.training.settings import TrainSettings

VOCABULARIES = SimpleNamespace(source=range(900), target=range(900), shared=True)


def resolve_for_corpus(token_count, model=None, **train):
    corpus = Manifest([], "", token_count // 10, token_count, token_count)
    return resolve_hyperparameters(
        ModelSettings(**model or {}), TrainSettings(**train), corpus, VOCABULARIES
    )


def compute_token_budget(hyperparameters):
    return (
        hyperparameters.auto_step_count
        * hyperparameters.batch_tokens
        * (2 if hyperparameters.consistency else 1)
    )


@given(st.integers(5000, 10**10), st.sampled_from(["rnn", "transformer"]))
def test_each_effort_level_quadruples_token_budget(token_count, kind):
    quick, normal, thorough = (
        compute_token_budget(resolve_for_corpus(token_count, {"kind": kind}, effort=effort))
        for effort in ("quick", "normal", "thorough")
    )
    assert (normal / quick, thorough / normal) == pytest.approx((4, 4), rel=0.03)
    assert compute_token_budget(resolve_for_corpus(2 * token_count)) > normal


def test_auto_consistency_requires_many_auto_epochs():
    assert resolve_for_corpus(40_000).consistency > 0
    assert resolve_for_corpus(2_000_000).consistency == 0
    assert (
        resolve_for_corpus(40_000, epochs=100).consistency
        == resolve_for_corpus(40_000, max_steps=9000).consistency
        == 0
    )
    assert resolve_for_corpus(40_000, {"dropout": 0.0}).consistency == 0
    assert resolve_for_corpus(40_000, {"head": "adaptive"}).consistency == 0


def test_effort_with_explicit_epochs_is_rejected():
    with pytest.raises(ValidationError, match="Set `effort` to normal"):
        TrainSettings(effort="quick", epochs=3)


def test_time_estimate_is_printed_early_and_excludes_warmup(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
    with progress.show_progress(0, 6000) as reporter:
        for step in range(1, 30):
            now = 2 + step / 10
            reporter.advance(step, 1.0)
    assert capsys.readouterr().out == "Expected time: about 10 minutes, plus validation.\n"
