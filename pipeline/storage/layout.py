"""Where stages read and write, relative to the workspace. dvc.yaml names the same paths."""

from pathlib import Path

PARAMS = Path("params.yaml")
METADATA_FILE, WEIGHTS_FILE = "model.json", "model.safetensors"  # in a bundle

CHECKED = Path("data/checked")
BASE_MANIFEST = Path("data/base_model.json")
CORPUS_ORDER = Path("data/corpus_order.json")
# One level down, so that a user's copy of a bundle in data/base is not mistaken for this one.
BASE = Path("data/base/init_from")
BASE_METADATA = BASE / METADATA_FILE  # exists only when fine-tuning
DOWNLOADS = Path("data/downloads")
INGESTED = Path("data/ingest")
RECORDS = Path("data/records")
HELD_OUT = Path("data/heldout")
CLEAN = Path("data/clean")
VOCAB = Path("data/vocab")
ENCODED = Path("data/encoded")
PARTS = Path("data/parts")
SHARDS = Path("data/shards")
LEDGER = Path("data/ledger")
DECODED = Path("data/decoded")
SCORED = Path("data/scored")
MODEL = Path("model")
# Ignored by git and DVC: checkpoints, and what a running stage shares with its workers.
SCRATCH = Path(".pairloom")

METRICS = Path("reports/metrics")
PLOTS = Path("reports/plots")
TRANSLATIONS = Path("reports/translations")
AUDIT_PAGE = Path("reports/audit.html")
REPORT_PAGE = Path("reports/report.html")
