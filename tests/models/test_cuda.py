"""Parity of GPU and CPU results. Skipped without a usable GPU."""

import copy

import pytest
import torch
from support.models import MODEL_HEAD_COMBINATIONS, make_batch, make_random_rows, make_tiny_model
from torch.testing import assert_close

from pipeline.models.batch import IdRows
from pipeline.models.device import list_usable_gpus, prepare_device
from pipeline.training.distributed import DistributedContext
from pipeline.training.gradients import GradientComputer
from pipeline.training.loss import Objective
from pipeline.training.optimizers import MixedPrecisionOptimizer
from pipeline.training.settings import TrainSettings
from pipeline.translation.settings import DecodeSettings
from pipeline.translation.torch_engine import search_sources

pytestmark = pytest.mark.skipif(not list_usable_gpus(), reason="needs a GPU")
BATCH = make_batch(make_random_rows(30), make_random_rows(30, seed=1))


@pytest.mark.parametrize(("config_name", "head"), MODEL_HEAD_COMBINATIONS)
def test_gradients_with_dropout_and_scheduled_sampling_match_the_cpu(config_name, head):
    def compute_gradients(device):
        model = make_tiny_model(config_name, head, dropout=0.2).to(device)
        loss = GradientComputer(model, TrainSettings(), DistributedContext()).compute_gradients(
            BATCH, Objective(0.1, 0.7, 1), step=1
        )
        return [loss, *(weight.grad for weight in model.parameters())]

    actual, expected = compute_gradients(prepare_device()), compute_gradients("cpu")
    assert_close(actual, expected, atol=2e-5, rtol=1e-3, check_device=False)


@pytest.mark.parametrize("config_name", ["gru", "lstm", "transformer"])
@pytest.mark.parametrize("options", [{"beam": 1}, {"beam": 4}, {"search": "sample", "top_p": 0.9}])
def test_search_matches_the_cpu(config_name, options):
    model = make_tiny_model(config_name, "linear")
    sources = IdRows.from_column(make_random_rows(20))
    actual, expected = (
        [
            hypotheses[0].ids
            for hypotheses in search_sources(model, sources, 1.0, DecodeSettings(**options))
        ]
        for model in (copy.deepcopy(model).to(prepare_device()), model)
    )
    assert actual == expected


@pytest.mark.filterwarnings("error:RNN module weights", "ignore:Synchronization debug mode")
@pytest.mark.parametrize("config_name", ["gru", "lstm", "transformer"])
@pytest.mark.parametrize("teacher_forcing", [1, 0.5])
def test_training_step_neither_synchronizes_nor_copies_rnn_weights(config_name, teacher_forcing):
    optimizer = MixedPrecisionOptimizer(
        make_tiny_model(config_name, dropout=0.2).to(prepare_device()), TrainSettings(), 0.1
    )
    gradients = GradientComputer(optimizer.working_model, TrainSettings(), DistributedContext())
    try:
        for step, sync_mode in enumerate(["default", "error"]):  # step 0 copies the dropout pool
            torch.cuda.set_sync_debug_mode(sync_mode)
            loss = gradients.compute_gradients(BATCH, Objective(0.1, teacher_forcing, 1), step)
            optimizer.update(1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
