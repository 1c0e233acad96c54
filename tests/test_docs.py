"""The documented settings match the schema, and the documented commands run."""

import re
import subprocess

import pytest
from ruamel.yaml import YAML
from support.corpora import format_tsv, make_toy_pairs
from support.imports import ROOT
from support.workspace import TINY_TRAINING, Workspace
from typer.main import get_command

from pipeline.cli.main import app
from pipeline.corpus.reasons import REASON_DESCRIPTIONS, Reason
from pipeline.corpus.settings import CorpusSettings
from pipeline.reporting.document import format_setting
from pipeline.workspace.recipes import get_default_settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_settings_page_lists_every_key_and_default():
    rows = re.findall(
        r"^\| `([\w.]+)` \| `([^`]+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE
    )
    documented = {key: default for key, default in rows if "." in key}
    assert documented == {
        key: format_setting(value) for key, value in get_default_settings().items()
    }


def test_every_reason_and_corpus_key_is_documented():
    page = (ROOT / "docs/corpora.md").read_text() + (ROOT / "docs/cleaning.md").read_text()
    assert [
        name for name in [*Reason, *CorpusSettings.model_fields] if f"`{name}`" not in page
    ] == []
    assert list(REASON_DESCRIPTIONS) == list(Reason)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("command", get_command(app).commands)
def test_every_command_has_help_with_an_example(workspace, command):
    assert re.search(
        rf"Examples?: .*pairloom {command}", workspace.run_cli(command, "--help").output
    )


def test_readme_commands_run_in_new_workspace(tmp_path):
    Workspace(tmp_path).run_cli("init", "new")
    workspace = Workspace(tmp_path / "new")
    make_block, session_block = read_code_blocks("README.md", "sh")
    for target in re.findall(r"^make (\w+)", make_block, re.MULTILINE):
        subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)

    workspace.write_file(
        "pairs.tsv", format_tsv([*make_toy_pairs(500), ("Save the file", "Enregistrer le fichier")])
    )
    workspace.params = workspace.params | YAML(typ="safe").load(
        read_code_blocks("README.md", "yaml")[0]
    )
    workspace.set_params(**TINY_TRAINING)
    # Equivalent to `dvc repro`, which test_dvc.py runs in a new workspace, in one process.
    workspace.run_stages(until="report")
    workspace.run_subprocess("dvc", "commit", "--force")
    output = workspace.run_subprocess("bash", "-euo", "pipefail", "-c", session_block).stdout
    assert re.search(r"decode\.beam +4 +1", output)
    assert "params.yaml now follows multi30k-en-de" in output
    workspace.run_subprocess("python", "-c", read_code_blocks("docs/translating.md", "python")[0])

    workspace.run_subprocess("git", "commit", "-am", "Work")
    workspace.run_subprocess("bash", "-e", "-c", read_code_blocks("docs/installing.md", "sh")[-1])
    assert workspace.run_subprocess("git", "status", "--porcelain", "-uno").stdout == ""
