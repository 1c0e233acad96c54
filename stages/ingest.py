"""Read one entry of `corpora`: python -m stages ingest NAME"""

import sys

from pipeline.config.languages import Languages
from pipeline.config.load import load_section
from pipeline.corpus.formats.base import ReadOptions
from pipeline.corpus.ingest import ingest_corpus
from pipeline.corpus.settings import CorporaSettings
from pipeline.storage import layout
from pipeline.storage.files import write_directory_atomically
from pipeline.storage.notes import collect_notes
from pipeline.storage.process import run_without_pandas


def main() -> None:
    name = sys.argv[1]
    corpus = load_section(CorporaSettings, "corpora")[name]
    options = ReadOptions(name, corpus, load_section(Languages, "languages"))
    with write_directory_atomically(layout.INGESTED / name) as directory, collect_notes(directory):
        print(f"{name}: {ingest_corpus(options, directory):,} records")


if __name__ == "__main__":
    run_without_pandas(main)
