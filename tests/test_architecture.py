"""Package imports are acyclic, and dvc.yaml declares each of them."""

import re
import subprocess
import sys
import tomllib

import pytest
from ruamel.yaml import YAML
from support.imports import ROOT, list_imported_files, list_imported_names
from support.workspace import STAGES

# Each package imports only from those before it.
PACKAGES = [
    "storage", "config", "text", "corpus", "cleaning", "tokenization", "sharding", "audit",
    "metrics", "evaluation", "models", "search", "training", "translation", "workspace",
    "comparison", "reporting", "cli",
]  # fmt: skip
SOURCES = sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "pipeline").rglob("*.py"))
STAGE_DECLARATIONS = {
    name: stage.get("do", stage)
    for name, stage in YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"].items()
}


def contains_file(dep, file):
    return file == dep or file.startswith(f"{dep}/")


def test_imports_follow_package_order():
    assert {file.split("/")[1] for file in SOURCES if file.count("/") > 1} == set(PACKAGES)
    ranks = {package: rank for rank, package in enumerate(PACKAGES, 1)}
    for file in set(SOURCES) - {"pipeline/__init__.py"}:
        importer_rank = ranks.get(file.split("/")[1], 0)
        for name in list_imported_names(file):
            root, package = [*name.split("."), ""][:2]
            assert root != "stages", file
            if root == "pipeline":
                assert ranks.get(package, 0) <= importer_rank, f"{file} imports {name}"


def test_init_modules_are_empty():
    init_files = [file for file in SOURCES if file.endswith("__init__.py") and file.count("/") > 1]
    # One line feed, since DVC warns of each empty dependency.
    assert {(ROOT / file).read_text() for file in [*init_files, "stages/__init__.py"]} == {"\n"}


def test_dvc_declares_each_stage():
    assert list(STAGE_DECLARATIONS) == STAGES


@pytest.mark.parametrize("stage", STAGES[1:])  # `guard` always runs
def test_stage_deps_match_imports(stage):
    deps, files = STAGE_DECLARATIONS[stage]["deps"], list_imported_files(f"stages/{stage}.py")
    assert "constraints.txt" in deps
    assert STAGE_DECLARATIONS[stage]["cmd"].startswith(f"python -m stages {stage}")
    modules = [file for file in files if not file.endswith("__init__.py")]
    assert [file for file in modules if not any(contains_file(dep, file) for dep in deps)] == []
    code_deps = [dep for dep in deps if dep.startswith(("pipeline", "stages"))]
    assert [dep for dep in code_deps if not any(contains_file(dep, file) for file in modules)] == []


@pytest.mark.parametrize("stage", STAGES)
def test_stage_params_match_loaded_sections(stage):
    code = (ROOT / f"stages/{stage}.py").read_text()
    declared = STAGE_DECLARATIONS[stage].get("params", [])
    if "load_params" in code:
        assert declared == [{"params.yaml": None}]
    else:
        loaded_sections = set(re.findall(r'load_section\(\w+, "(\w+)"\)', code))
        assert loaded_sections == {name.partition(".")[0] for name in declared}


@pytest.mark.parametrize(
    "file",
    [
        "translation/beam.py",
        "translation/settings.py",
        "reporting/charts.py",
        "comparison/compare.py",
    ],
)
def test_training_does_not_depend_on_search_or_charts(file):
    assert (ROOT / "pipeline" / file).exists()
    upstream = set(STAGES[2 : STAGES.index("train") + 1]) - {"audit"}
    assert not [
        stage
        for stage in upstream
        for dep in STAGE_DECLARATIONS[stage]["deps"]
        if contains_file(dep, f"pipeline/{file}")
    ]


def test_only_train_and_decode_import_torch():
    modules = [f"stages.{stage}" for stage in STAGES if stage not in ("train", "decode")]
    modules += [
        "pipeline.translation.translator",
        "pipeline.reporting.compare_document",
        "pipeline.reporting.trace_text",
    ]
    code = f"import sys, {', '.join(modules)}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_every_dependency_is_pinned():
    def normalize_name(requirement):
        return re.sub(r"[._]", "-", re.match(r"[\w.-]+", requirement)[0].lower())

    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line]
    assert set(map(normalize_name, requirements)) <= set(map(normalize_name, pins))
