"""User text is escaped for terminals and spreadsheets, and settings files have limits."""

import os
import subprocess
import sys

import pytest
from support.corpora import make_toy_pairs
from support.imports import ROOT

from pipeline.errors import UserError

ESCAPE = "\x1b]0;title\x07\x9b2J"
FORMULAS = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", '"=1+1"', " =1+1"]


def test_escape_sequences_in_cells_and_file_names_are_not_printed(workspace, capsys):
    rows = [*make_toy_pairs(60), (f"red {ESCAPE} cat", "chat rouge"), ("no target",)]
    workspace.add_corpus(rows, file=f"a{ESCAPE}.tsv", use="train")
    workspace.set_params(clean={"broken_encoding": False})
    workspace.run_stages("audit")
    commands = [["pairs"], ["pairs", "--fate", "dropped"], ["pairs", "--format", "tmx"], ["audit"]]
    output = capsys.readouterr().out + workspace.run_cli("why", "own:61").output
    output += "".join(workspace.run_cli(*command).output for command in commands)
    assert "title" in output
    assert not set(output) & set("\x1b\x07\x9b")
    assert ESCAPE in workspace.run_cli("pairs", "--exact").output


def test_error_message_escapes_control_characters_and_hides_credentials():
    error = UserError(f"a{ESCAPE}\nhttps://me:se/cret@host/a.tsv and http://host/a?token=secret")
    assert str(error) == (
        "a\\x1b]0;title\\x07\\x9b2J\nhttps://***@host/a.tsv and http://host/a?***"
    )


def test_pairs_writes_no_formula_by_default(workspace):
    workspace.add_corpus(
        [(f"cell {index}", text) for index, text in enumerate(FORMULAS)], use="train", quoted=False
    )
    workspace.set_params(clean={"min_letter_share": None})
    workspace.run_stages("audit")

    def read_targets(*options):
        return [
            line.split("\t")[1] for line in workspace.run_cli("pairs", *options).stdout.splitlines()
        ]

    assert read_targets() == [f"'{text.strip()}" for text in FORMULAS]
    assert read_targets("--exact") == [text.strip() for text in FORMULAS]


@pytest.mark.parametrize("command", [["why", "own:1"], ["audit"], ["shapes"]])
def test_command_prints_to_cp1252_pipe(trained, command):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(ROOT)}
    process = subprocess.run(
        [sys.executable, "-m", "pipeline.cli", *command], env=environment, capture_output=True
    )
    assert (process.returncode, process.stderr) == (0, b"")
    assert b"\\u" in process.stdout


def make_alias_bomb(template):
    levels = [
        f"a{index}: &a{index} " + template.format(", ".join([f"*a{index - 1}"] * 9))
        for index in range(1, 9)
    ]
    return "\n".join(["a0: &a0 {k: v}", *levels])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_alias_bomb("[{}]"), "aliases expand the file to over the limit of 100,000"),
        (make_alias_bomb("{{<<: [{}]}}"), "aliases expand"),
        ("a: " + "[" * 2000 + "]" * 2000, "levels deep, and the limit is 20"),
        ("a: &a [*a]", "levels deep"),
        ("a: " + "x" * 100_000, "100,003 bytes, and the limit is 100,000"),
        ("a: " + "9" * 5000, "not valid YAML"),
        ("a: !!bool maybe", "not valid YAML"),
        ('a: "\\ud800"', "not valid YAML"),
        (
            "corpora: {" + ", ".join(f"c{index}: x" for index in range(100)) + "}",
            "100 entries.*limit is 64",
        ),
    ],
    ids=["aliases", "merges", "brackets", "cycle", "size", "digits", "tag", "surrogate", "corpora"],
)
def test_settings_over_limit_raise_short_error(workspace, text, message):
    workspace.write_file("params.yaml", text)
    with pytest.raises(UserError, match=message) as error:
        workspace.run_cli("check")
    assert len(str(error.value)) < 500
