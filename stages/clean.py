"""Normalize, filter and deduplicate the training pairs."""

from pipeline.cleaning.clean import clean_corpora
from pipeline.cleaning.settings import CleanSettings
from pipeline.config.languages import Languages
from pipeline.config.load import load_section
from pipeline.corpus.reasons import Reason
from pipeline.storage import layout
from pipeline.storage.files import read_json, write_directory_atomically
from pipeline.storage.notes import collect_notes
from pipeline.storage.process import run_without_pandas
from pipeline.text.normalization import Normalizer


def _select_normalizer(settings: CleanSettings, languages: Languages) -> Normalizer:
    """Fine-tuning lower-cases by the rules that the base model was trained with."""
    if settings.lowercase and layout.BASE_METADATA.exists():
        inherited = Normalizer.load(layout.BASE)
        if inherited.lowercase:
            return inherited
    return Normalizer.from_languages(settings.lowercase, languages)


def main() -> None:
    settings, languages = load_section(CleanSettings, "clean"), load_section(Languages, "languages")
    normalizer = _select_normalizer(settings, languages)
    corpus_order = read_json(layout.CORPUS_ORDER)["corpora"]
    with write_directory_atomically(layout.CLEAN) as directory, collect_notes(directory):
        counts = clean_corpora(
            settings, languages, normalizer, corpus_order, layout.RECORDS, directory
        )
    dropped = ", ".join(f"{counts[reason]:,} {reason}" for reason in Reason if counts[reason])
    print(f"{counts['train']:,} training pairs; dropped: {dropped or 'none'}")


if __name__ == "__main__":
    run_without_pandas(main)
