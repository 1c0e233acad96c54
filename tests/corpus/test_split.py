"""Held-out sampling, references and leak detection in the `split` stage."""

import pyarrow as pa
import pytest
from support.corpora import make_toy_pairs

from pipeline.errors import UserError
from pipeline.storage import layout, partitions
from pipeline.storage.heldout import MAX_REFERENCES, read_held_out_sets
from pipeline.storage.notes import read_notes
from pipeline.text.sentence_keys import find_part_leaks, index_held_out


def read_held_out(role="test"):
    return read_held_out_sets(layout.HELD_OUT / role)


@pytest.mark.parametrize(
    "spelling", ["go  now.", "GO NOW.", "Go\u200b now.", "Ｇｏ\u00a0now.", "Gonow."]
)
def test_spelling_variant_of_held_out_source_is_dropped_as_leak(workspace, spelling):
    workspace.add_corpus([("Stay.", "Reste."), (spelling, "Pars.")], use="train")
    workspace.add_corpus([("Run.", "Cours."), ("Go now.", "Va.")], name="exam", use="test")
    workspace.run_stages(until="split")
    records = workspace.read_table("records").set_index(["corpus", "line"])
    assert records.loc[("own", 2), ["fate", "reason", "same_as"]].tolist() == [
        "dropped",
        "leak",
        "exam:2",
    ]
    assert records.loc[("own", 1), "fate"] == "train"


def test_all_translations_of_sampled_source_become_references(workspace):
    pairs = make_toy_pairs(60)
    workspace.add_corpus(pairs + [(source.upper(), "autre") for source, _ in pairs[::2]])
    workspace.set_params(split={"test": 20, "valid": 10})
    workspace.run_stages(until="split")
    test_set, two_reference_pairs = read_held_out()["test"], dict(pairs[::2])
    assert len(test_set.sources) == 20
    assert test_set.references == [
        [dict(pairs)[source], *["autre"] * (source in two_reference_pairs)]
        for source in test_set.sources
    ]
    assert test_set.make_reference_streams()[1] == [
        "autre" if source in two_reference_pairs else None for source in test_set.sources
    ]
    records = workspace.read_table("records")
    kept_records = records[records.fate != "dropped"]
    assert (kept_records.groupby(kept_records.src.str.lower()).fate.nunique() == 1).all()


def test_test_corpus_keeps_every_line_unnormalized(workspace):
    workspace.add_corpus(make_toy_pairs(50))
    workspace.add_corpus("a  B\tx\n\na  B\tx\nc\u2028d\t\n", name="exam", use="test")
    workspace.set_params(clean={"lowercase": True})
    workspace.run_stages(until="clean")
    assert list(read_held_out()) == ["exam"]
    assert read_held_out()["exam"].sources == ["a  B", "", "a  B", "c d"]
    assert read_held_out()["exam"].references == [["x"], [""], ["x"], [""]]
    assert len(read_held_out("valid")["valid"].sources) == 2


def test_test_set_depends_on_seed_not_row_order_partitioning_or_valid_size(workspace, monkeypatch):
    def sample_test_sources(pairs, **split):
        workspace.add_corpus(pairs)
        workspace.set_params(split={"test": 30, "seed": 1} | split)
        workspace.run_stages(until="split")
        return set(read_held_out()["test"].sources)

    pairs = make_toy_pairs(200)
    expected = sample_test_sources(pairs)
    monkeypatch.setattr(partitions, "MAX_ROWS", 17)
    assert sample_test_sources(pairs[::-1], valid=90) == expected
    assert sample_test_sources(pairs, seed=2) != expected


def test_split_size_above_source_count_raises(workspace):
    workspace.add_corpus(make_toy_pairs(10))
    workspace.set_params(split={"test": 11})
    with pytest.raises(UserError, match="only 10 that are translated"):
        workspace.run_stages(until="split")


def get_training_reasons(workspace):
    return workspace.read_table("records").query("corpus == 'own'").reason.fillna("").tolist()


def test_leak_detection_checks_both_sides_and_ignores_punctuation(workspace):
    cases = {
        ("I don\u2019t know", "a"): "leak",
        ("I don\u00b4t know\u2026", "b"): "leak",
        ("c", "« JE NE SAIS PAS ! »"): "leak",
        ("Je ne sais pas.", "d"): "leak",
        ("Yeah.", "oui"): "leak",
        ("e", "IŞIK İYİ"): "leak",
        ("f", "काम!"): "leak",
        ("g", ". . ."): "leak",
        ("h", "कम"): "",
        ("i", "?!"): "",
        ("C", "j"): "",
        ("I don't know him.", "Je ne le connais pas."): "",
    }
    test_pairs = [
        ("I don't know.", "Je ne sais pas."), ("Yes.", "Oui."), ("C++", "ışık iyi"), ("...", "काम"),
    ]  # fmt: skip
    workspace.add_corpus(list(cases), use="train")
    workspace.add_corpus(test_pairs, name="exam", use="test")
    workspace.run_stages(until="split")
    assert get_training_reasons(workspace) == list(cases.values())
    assert any(
        "3 for a held-out source, and 5 more" in note and "Oui." in note
        for note in read_notes(layout.RECORDS)
    )


def test_find_part_leaks_checks_both_sides():
    held_out = pa.table({"src": ["Go.", "Stop."], "tgt": ["Va.", ""]})
    index = index_held_out(held_out, pa.array(["exam:1", "exam:2"]))
    sources, targets = pa.array([[], ["a", "stop"], ["b"], [""]]), pa.array([[], [], ["VA"], [""]])
    assert find_part_leaks(index, sources, targets).to_pylist() == [None, "exam:2", "exam:1", None]


@pytest.mark.parametrize(("target_language", "expected_count"), [("fr", 0), ("en-GB", 60)])
def test_copies_are_sampled_only_from_monolingual_corpus(
    workspace, target_language, expected_count
):
    pairs = make_toy_pairs(120)
    workspace.add_corpus(pairs[:60] + [(source, f"{source.upper()}.") for source, _ in pairs[60:]])
    workspace.set_params(languages={"target": target_language}, split={"test": 60 + expected_count})
    workspace.set_params(split={"valid": 0})
    workspace.run_stages(until="split")
    assert sum(texts[0].isupper() for texts in read_held_out()["test"].references) == expected_count


def test_copy_of_held_out_source_is_leak_not_reference(workspace):
    workspace.add_corpus([("Open it", "Ouvrez"), ("Open it", "Open it")])
    workspace.set_params(split={"test": 1, "valid": 0})
    workspace.run_stages(until="split")
    assert read_held_out()["test"].references == [["Ouvrez"]]
    assert get_training_reasons(workspace) == ["", "leak"]


@pytest.mark.parametrize("provided_role", [None, "valid", "test"])
def test_train_valid_and_test_sets_are_disjoint(workspace, provided_role):
    pairs = make_toy_pairs(40)
    variants = [(f"{source}!", f"{target} bis") for source, target in pairs] + [
        (f"{source} too", target) for source, target in pairs
    ]
    workspace.add_corpus(pairs + variants)
    workspace.set_params(split={"test": 15, "valid": 15})
    if provided_role:
        workspace.add_corpus(pairs[:20], name="provided", use=provided_role)
        workspace.set_params(split={provided_role: 0})
    workspace.run_stages(until="split")
    records = workspace.read_table("records")
    train, valid, test = (
        {*rows.src.str.rstrip("!"), *rows.tgt}
        for rows in (records[records.fate == fate] for fate in ("train", "valid", "test"))
    )
    assert min(map(len, (train, valid, test))) > 0
    assert not (valid & test or train & valid or train & test)


@pytest.mark.parametrize("valid_count", [5, 20, 100])
def test_same_set_as_valid_and_test_raises(workspace, valid_count):
    pairs = make_toy_pairs(100)
    workspace.add_corpus([("a", "b")], use="train")
    workspace.add_corpus(pairs[:valid_count][::-1], name="dev", use="valid")
    workspace.add_corpus(pairs[:20], name="exam", use="test")
    with pytest.raises(UserError, match=r"share a source or a target with a `use: \w+` corpus"):
        workspace.run_stages(until="split")


def test_small_overlap_of_provided_sets_adds_note(workspace):
    pairs = make_toy_pairs(40)
    workspace.add_corpus([("a", "b")], use="train")
    workspace.add_corpus(pairs[:21], name="dev", use="valid")
    workspace.add_corpus(pairs[20:], name="exam", use="test")
    workspace.run_stages(until="split")
    assert any(
        "1 of the 20 records of `corpora.exam`" in note for note in read_notes(layout.RECORDS)
    )
    assert len(read_held_out("valid")["dev"].sources) == 21


def test_sources_over_limits_are_not_sampled(workspace):
    many_targets = [("Yes", f"Oui {index}") for index in range(MAX_REFERENCES + 1)]
    workspace.add_corpus([*many_targets, ("long " * 900, "longue"), *[("No", "Non")] * 300])
    workspace.set_params(split={"test": 2, "valid": 0})
    with pytest.raises(UserError, match="only 1 that are translated"):
        workspace.run_stages(until="split")
    workspace.set_params(split={"test": 1})
    workspace.run_stages(until="split")
    assert read_held_out()["test"].sources == ["No"]


def test_provided_source_over_reference_limit_raises(workspace):
    workspace.add_corpus([("a", "b")], use="train")
    workspace.write_file("exam/exam.en", "Yes\n")
    for index in range(MAX_REFERENCES + 1):
        workspace.write_file(f"exam/exam.ref{index}.fr", f"Oui {index}\n")
    workspace.set_params(corpora={"exam": {"files": ["exam"], "use": "test"}})
    with pytest.raises(UserError, match="reference 257 of one test source, and the limit is 256"):
        workspace.run_stages(until="split")
