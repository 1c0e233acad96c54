import os
import shutil

import pytest
from hypothesis import HealthCheck, settings
from support.corpora import make_toy_pairs
from support.imports import ROOT
from support.workspace import TINY_TRAINING, Workspace

# Before torch loads: the tests run in two processes, and their tensors are small.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["COLUMNS"] = "200"
for variable in ("DVC_ROOT", "PAIRLOOM_MIRROR", "PAIRLOOM_WORKERS", "DASK_SCHEDULER_ADDRESS"):
    os.environ.pop(variable, None)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path)


@pytest.fixture(scope="session")
def _trained_template(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("finished"))
    workspace.add_corpus(make_toy_pairs(900))
    workspace.set_params(**TINY_TRAINING)
    workspace.run_stages(until="report")
    return workspace.root


@pytest.fixture
def trained(_trained_template, tmp_path, monkeypatch):
    """A copy of a workspace in which every stage has run on the toy corpus."""
    root = shutil.copytree(_trained_template, tmp_path / "trained")
    monkeypatch.chdir(root)
    return Workspace(root)


@pytest.fixture
def shared_data():
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real corpora are not beside this checkout")
    return directory
