"""Copy the bundle of `train.init_from`, if it is set, into data/base."""

import shutil
from pathlib import Path

from pipeline.errors import UserError, run_main
from pipeline.storage import layout
from pipeline.storage.files import (
    compute_checksum,
    read_json,
    write_directory_atomically,
    write_text,
)


def main() -> None:
    manifest = read_json(layout.BASE_MANIFEST)
    with write_directory_atomically(layout.BASE.parent) as directory:
        # DVC does not restore an empty directory.
        write_text(directory / "README", "The bundle of `train.init_from` is copied here.\n")
        for name, expected in manifest["checksums"].items():
            source, copy = Path(manifest["init_from"], name), directory / layout.BASE.name / name
            copy.parent.mkdir(exist_ok=True)
            if compute_checksum(shutil.copyfile(source, copy)) != expected:
                raise UserError(f"{source} changed after the run started. Run `dvc repro` again.")


if __name__ == "__main__":
    run_main(main)
