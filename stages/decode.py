"""Translate every test set."""

from pipeline.config.load import load_section
from pipeline.models import threads  # noqa: F401
from pipeline.models.bundle import Bundle
from pipeline.storage import layout
from pipeline.storage.files import write_directory_atomically
from pipeline.storage.heldout import read_held_out_sets
from pipeline.storage.process import run_without_pandas
from pipeline.text.sentence_hashes import SentenceHashes
from pipeline.translation.heldout import decode_set
from pipeline.translation.settings import DecodeSettings


def main() -> None:
    settings, bundle = load_section(DecodeSettings, "decode"), Bundle.load(layout.MODEL)
    training_hashes = SentenceHashes.load(layout.MODEL)
    with write_directory_atomically(layout.DECODED) as directory:
        for name, held_out in read_held_out_sets(layout.HELD_OUT / "test").items():
            print(f"{name}: translating {len(held_out.sources):,} sentences", flush=True)
            decode_set(bundle, training_hashes, held_out, settings, directory / f"{name}.parquet")


if __name__ == "__main__":
    run_without_pandas(main)
