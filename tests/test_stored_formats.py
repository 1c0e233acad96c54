"""Files from earlier releases must still load completely. Never regenerate these fixtures."""

import pytest
from support.imports import ROOT

from pipeline import Translator
from pipeline.models.settings import ModelSettings
from pipeline.training.batches import DataCursor
from pipeline.training.loss import compute_batch_loss
from pipeline.training.run import set_up_training
from pipeline.training.settings import TrainSettings

FORMAT_1 = ROOT / "tests/fixtures/format-1"


@pytest.mark.parametrize(("kind", "expected_log_prob"), [("transformer", -1.061), ("rnn", -0.964)])
def test_format_1_bundle_reproduces_recorded_output(kind, expected_log_prob):
    translator = Translator.load(FORMAT_1 / kind)
    assert translator.translate(["red cat"]) == ["rouge chat"]
    [actual] = translator.score(["red cat sees water"], ["rouge chat voit eau"])
    assert actual == pytest.approx(expected_log_prob, abs=1e-3)


def test_format_1_shards_give_finite_loss():
    setup = set_up_training(ModelSettings(), TrainSettings(), FORMAT_1)
    assert setup.shards.row_count == 263
    batch, _ = next(setup.shards.iter_batches(DataCursor()))
    assert compute_batch_loss(setup.model, batch, "token").isfinite()
