"""Validate all of params.yaml first, so that a typo in `decode` costs no training."""

from pipeline.errors import UserError, run_main
from pipeline.metrics.scorer import check_tokenizer
from pipeline.storage import layout
from pipeline.storage.files import write_text
from pipeline.workspace.schema import check_inputs, load_params


def main() -> None:
    params = load_params()
    check_inputs(params)
    try:
        check_tokenizer(params.languages.target, params.evaluate.tokenize)
    except UserError as error:  # the stages before `evaluate` run without it
        print(f"warning: `evaluate` will fail. {error}")
    # Constant, so that a change to one section reruns only the stages that read it.
    write_text(layout.CHECKED, "ok\n")


if __name__ == "__main__":
    run_main(main)
