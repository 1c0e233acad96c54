"""Run before every other stage, every time: protect the user's files from DVC and from git."""

from pipeline.errors import run_main
from pipeline.storage.outputs import remove_orphaned_outputs
from pipeline.workspace.guard import guard_workspace, list_corpus_names, write_input_manifests


def main() -> None:
    guard_workspace()
    remove_orphaned_outputs(list_corpus_names())
    write_input_manifests()


if __name__ == "__main__":
    run_main(main)
