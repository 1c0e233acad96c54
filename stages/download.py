"""Fetch one entry of `downloads`: python -m stages download NAME"""

import sys

from pipeline.config.load import load_section
from pipeline.corpus.download import DownloadsSettings, download_files
from pipeline.errors import run_main
from pipeline.storage import layout
from pipeline.storage.files import write_directory_atomically


def main() -> None:
    name = sys.argv[1]
    with write_directory_atomically(layout.DOWNLOADS / name) as directory:
        download_files(load_section(DownloadsSettings, "downloads")[name], directory)


if __name__ == "__main__":
    run_main(main)
