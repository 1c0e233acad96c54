"""Score the translations, overall and by length, and write the text that was scored."""

from pipeline.config.languages import Languages
from pipeline.config.load import load_section
from pipeline.evaluation.scores import score_set
from pipeline.evaluation.settings import EvaluateSettings
from pipeline.storage import layout, partitions
from pipeline.storage.files import read_json, write_csv, write_directory_atomically, write_json
from pipeline.storage.process import run_without_pandas


def main() -> None:
    language = load_section(Languages, "languages").target
    settings = load_section(EvaluateSettings, "evaluate")
    scored_sets = {}
    for file_name in partitions.list_names(layout.DECODED):
        path = layout.DECODED / file_name
        diagnostics = read_json(path.with_suffix(".json"))
        scored_sets[path.stem] = score_set(
            partitions.read_table(path), diagnostics, language, settings
        )
    with write_directory_atomically(layout.SCORED) as directory:
        for name, scored_set in scored_sets.items():
            partitions.write_table(scored_set.sentences, directory / f"{name}.parquet")
        details = {name: scored_set.details for name, scored_set in scored_sets.items()}
        write_json(directory / "details.json", details)
    with write_directory_atomically(layout.TRANSLATIONS) as directory:
        for name, scored_set in scored_sets.items():
            scored_set.write_translations(directory, name)
            if warning := scored_set.details["tokenization_warning"]:
                print(f"{name}: {warning}")
    metrics = {name: scored_set.metrics for name, scored_set in scored_sets.items()}
    write_json(layout.METRICS / "test.json", metrics)
    length_plots, accuracy_plots = layout.PLOTS / "bleu_by_length", layout.PLOTS / "token_accuracy"
    for directory in (length_plots, accuracy_plots):
        directory.mkdir(parents=True, exist_ok=True)
    for name, scored_set in scored_sets.items():
        columns = ["source_tokens", "mean_source_tokens", "sentences", "bleu", "length_ratio"]
        write_csv(length_plots / f"{name}.csv", columns, scored_set.details["by_length"])
        columns = ["position", "forced", "free"]
        write_csv(accuracy_plots / f"{name}.csv", columns, scored_set.details["by_position"])


if __name__ == "__main__":
    run_without_pandas(main)
