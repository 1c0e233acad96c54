"""Train the model, and write its bundle, metrics and curves."""

import sys
from dataclasses import fields
from pathlib import Path

from pipeline.config.languages import Languages
from pipeline.config.load import load_section
from pipeline.errors import run_main
from pipeline.models import threads  # noqa: F401
from pipeline.models.settings import ModelSettings
from pipeline.storage import layout
from pipeline.storage.files import write_csv, write_directory_atomically, write_json
from pipeline.text.sentence_hashes import write_bundle_hashes
from pipeline.training.checkpoints import compute_fingerprint, open_checkpoint_store
from pipeline.training.distributed import init_distributed, is_under_torchrun, launch_torchrun
from pipeline.training.run import TrainingResult, train_model
from pipeline.training.settings import TrainSettings
from pipeline.training.validation import ValidationScores

# This stage's dependencies in dvc.yaml, other than its code.
_INPUT_PATHS = [
    *(layout.SHARDS / name for name in ("train", "valid", "manifest.json")),
    *(layout.HELD_OUT / "valid", layout.VOCAB, layout.BASE, Path("constraints.txt")),
]


def main() -> None:
    languages, model = load_section(Languages, "languages"), load_section(ModelSettings, "model")
    settings = load_section(TrainSettings, "train")
    if settings.processes > 1 and not is_under_torchrun():
        launch_torchrun("stages.train", settings.processes)
        return
    with init_distributed(settings.processes) as distributed:
        if not distributed.is_main_process:
            train_model(languages, model, settings, distributed=distributed)
            return
        sections = {
            type(section).__name__: section.model_dump() for section in (languages, model, settings)
        }
        fingerprint = compute_fingerprint(sections, _INPUT_PATHS + _list_code_paths())
        with open_checkpoint_store(fingerprint) as checkpoints:
            _write_outputs(
                train_model(
                    languages, model, settings, distributed=distributed, checkpoints=checkpoints
                )
            )


def _list_code_paths() -> list[Path]:
    modules = (module for name, module in sys.modules.items() if name.split(".")[0] == "pipeline")
    return [Path(__file__), *sorted(Path(str(module.__file__)) for module in modules)]


def _write_outputs(result: TrainingResult) -> None:
    with write_directory_atomically(layout.MODEL) as directory:
        write_bundle_hashes(layout.SHARDS / "train", layout.BASE, directory)
        result.bundle.save(directory)
    write_json(layout.METRICS / "train.json", result.metrics)
    curve_columns = ["step", "loss", "learning_rate", "teacher_forcing"]
    write_csv(layout.PLOTS / "training.csv", curve_columns, result.history.curve)
    validation_columns = ["step", *(field.name for field in fields(ValidationScores))]
    write_csv(layout.PLOTS / "validation.csv", validation_columns, result.history.validations)


if __name__ == "__main__":
    run_main(main)
