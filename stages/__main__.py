"""Run a stage for DVC: python -m stages STAGE [NAME]

The stage fails if its settings, inputs or code change while it runs, or if a user's file appears
in an output that a later stage would delete.
"""

import runpy
import sys

from pipeline.config.yaml_file import pin_file
from pipeline.errors import run_main
from pipeline.storage import files, layout
from pipeline.workspace.dependencies import DependencyMonitor
from pipeline.workspace.guard import refuse_user_files_in_outputs


def main() -> None:
    stage = sys.argv.pop(1)
    with pin_file(layout.PARAMS):
        monitor = DependencyMonitor(stage, key=sys.argv[1] if sys.argv[1:] else "")

        def check_workspace() -> None:
            monitor.require_unchanged()
            refuse_user_files_in_outputs()

        # Before `train` writes its bundle, so that a failure leaves its checkpoint to resume from.
        files.pre_rename_checks.append(check_workspace)
        runpy.run_module(f"stages.{stage}", run_name="__main__", alter_sys=True)
        check_workspace()


if __name__ == "__main__":
    run_main(main)
