"""The files in cases/, through `clean`, against the results in cases/cases.yaml."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from pipeline.errors import UserError

CASES_DIRECTORY = Path(__file__).parent / "cases"
CASES = YAML(typ="safe").load(CASES_DIRECTORY / "cases.yaml")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["files"][0])
def test_case_gives_expected_ledger(workspace, case):
    files = [str(CASES_DIRECTORY / name) for name in case["files"]]
    workspace.set_params(
        languages={"source": case.get("source_language", "en"), "target": case["target_language"]},
        corpora={"own": {"files": files, "use": "train"}},
    )
    if "error" in case:
        with pytest.raises(UserError, match=case["error"]):
            workspace.run_stages(until="ingest")
        return
    workspace.run_stages(until="audit")
    ledger = workspace.read_table("ledger")
    kept_rows = ledger[ledger.fate != "dropped"]
    kept_text = "\n".join(kept_rows.src + " => " + kept_rows.tgt)
    assert len(ledger) == case.get("record_count", len(ledger))
    assert len(kept_rows) == case.get("kept_count", len(kept_rows)) > 0
    assert [text for text in case.get("expected_text", []) if text not in kept_text] == []
    assert [text for text in case.get("forbidden_text", []) if text in kept_text] == []
