"""Encode text as token ids, without truncation."""

from pipeline.storage import layout
from pipeline.storage.files import write_directory_atomically
from pipeline.storage.process import run_without_pandas
from pipeline.tokenization.encode import encode_corpora


def main() -> None:
    with write_directory_atomically(layout.ENCODED) as directory:
        encode_corpora(layout.VOCAB, layout.CLEAN, directory)


if __name__ == "__main__":
    run_without_pandas(main)
