import shutil

import numpy as np
import pyarrow as pa
from sacrebleu import CHRF
from support.corpora import make_toy_pairs

from pipeline.storage import layout
from pipeline.storage.files import CHECKSUMS_FILE
from pipeline.text.sentence_hashes import SENTENCE_HASHES_FILE, SentenceHashes, write_bundle_hashes


def prepare_fine_tuning(workspace):
    """Return test pairs, of which the base bundle was trained on the first 4."""
    shutil.copytree("model", "base-model")
    seen_indices = workspace.read_table("ledger").query("fate == 'train'").line[:4] - 1
    base_pairs = make_toy_pairs(900)
    seen = [base_pairs[index] for index in seen_indices]
    test_pairs = [*seen[:2], (f"{seen[2][0].upper()}!", "autre"), ("other", seen[3][1])]
    test_pairs += [
        (f"{source} cat cat", f"{target} chat chat") for source, target in make_toy_pairs(6)
    ]
    workspace.params = workspace.params | {"corpora": {}}
    shutil.rmtree(layout.INGESTED)
    workspace.add_corpus(make_toy_pairs(40, seed=3), name="new", use="train")
    workspace.add_corpus(test_pairs, name="external", use="test")
    workspace.set_params(train={"init_from": "base-model", "max_steps": 2})
    return test_pairs


def test_sentences_unseen_by_base_are_scored_separately(trained):
    assert "base_overlap" not in trained.read_metrics("test")["test"]
    test_pairs = prepare_fine_tuning(trained)
    trained.run_stages(until="report")
    metrics = trained.read_metrics("test")["external"]
    assert (metrics["sentences"], metrics["base_overlap"]) == (10, {"known": True, "sentences": 4})
    outputs = trained.read_text("reports/translations/external.txt").splitlines()
    expected = CHRF().corpus_score(outputs[4:], [[target for _, target in test_pairs[4:]]]).score
    assert (metrics["unseen"]["sentences"], metrics["unseen"]["chrf"]) == (6, round(expected, 2))
    report = trained.read_text("reports/report.html")
    assert report.index("On the 6 sentences") < report.index("On all 10 sentences")


def test_overlap_is_unknown_for_base_without_hashes_and_its_descendants(trained, tmp_path):
    prepare_fine_tuning(trained)
    for name in (SENTENCE_HASHES_FILE, CHECKSUMS_FILE):
        (trained.root / "base-model" / name).unlink()
    trained.run_stages(until="report")
    metrics = trained.read_metrics("test")["external"]
    assert metrics["base_overlap"] == {"known": False}
    assert "unseen" not in metrics
    assert "cannot tell" in trained.read_text("reports/report.html")
    write_bundle_hashes(layout.SHARDS / "train", layout.MODEL, tmp_path)
    assert not SentenceHashes.load(tmp_path).complete


def test_hashes_match_exactly_the_sentences_in_training_shards(workspace):
    pairs = [
        ("We came home. They went away.", "Nous sommes rentrés. Ils sont partis."),
        ("This one is long and has no break.", "Celle-ci est longue et sans aucune pause."),
        ("Come here.", "Viens ici."),
    ]
    workspace.add_corpus(pairs, use="train")
    workspace.add_corpus([("Close it.", "Fermez.")], name="external", use="test")
    workspace.set_params(vocab={"kind": "word", "word": {"min_frequency": 1}})
    workspace.set_params(lengths={"max_source": 5, "max_target": 5, "overlong": "split"})
    workspace.run_stages(until="shard")
    texts = pa.array(["they went away", "VIENS ICI", pairs[1][0], "Close it.", ""])
    match_mask = SentenceHashes.load(layout.SHARDS / "train").find_texts(texts)
    assert match_mask.tolist() == [True, True, False, False, False]


def test_hashes_take_under_four_bytes_each(tmp_path):
    hashes = SentenceHashes.from_keys(np.random.default_rng(0).integers(0, 2**64, 10**5, np.uint64))
    hashes.save(tmp_path)
    assert np.array_equal(SentenceHashes.load(tmp_path).values, hashes.values)
    assert (tmp_path / SENTENCE_HASHES_FILE).stat().st_size < 4 * 10**5
