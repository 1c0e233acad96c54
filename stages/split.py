"""Hold out validation and test sentences, and mark leaks."""

from pipeline.config.languages import Languages, get_base_language
from pipeline.config.load import load_section
from pipeline.corpus.settings import CorporaSettings, SplitSettings
from pipeline.corpus.split import split_corpora
from pipeline.storage import layout
from pipeline.storage.files import write_directory_atomically
from pipeline.storage.notes import collect_notes
from pipeline.storage.process import run_without_pandas


def main() -> None:
    corpora = load_section(CorporaSettings, "corpora")
    settings = load_section(SplitSettings, "split")
    languages = load_section(Languages, "languages")
    monolingual = get_base_language(languages.source) == get_base_language(languages.target)
    with (
        write_directory_atomically(layout.RECORDS) as records_directory,
        write_directory_atomically(layout.HELD_OUT) as held_out_directory,
        collect_notes(records_directory, [layout.INGESTED / name for name in sorted(corpora)]),
    ):
        sets_by_role = split_corpora(
            corpora, settings, monolingual, layout.INGESTED, records_directory, held_out_directory
        )
    for role, sets in sets_by_role.items():
        sentence_count = sum(len(held_out.sources) for held_out in sets.values())
        print(f"{role}: {sentence_count:,} sentences held out")


if __name__ == "__main__":
    run_without_pandas(main)
