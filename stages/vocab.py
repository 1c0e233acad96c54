"""Learn the vocabularies from the training pairs."""

from pipeline.config.languages import Languages
from pipeline.config.load import load_section
from pipeline.storage import layout
from pipeline.storage.files import write_directory_atomically
from pipeline.storage.process import run_without_pandas
from pipeline.tokenization.learn import inherit_vocabularies, learn_vocabularies
from pipeline.tokenization.settings import VocabSettings


def main() -> None:
    if layout.BASE_METADATA.exists():
        print("Using the vocabularies of `train.init_from`, and not the `vocab` settings.")
        vocabularies = inherit_vocabularies(layout.BASE, layout.CLEAN)
    else:
        settings = load_section(VocabSettings, "vocab")
        languages = load_section(Languages, "languages")
        vocabularies = learn_vocabularies(settings, languages, layout.CLEAN)
    with write_directory_atomically(layout.VOCAB) as directory:
        vocabularies.save(directory)
    source_size, target_size = len(vocabularies.source), len(vocabularies.target)
    sizes = (
        f"{source_size:,} shared"
        if vocabularies.shared
        else f"{source_size:,} source, {target_size:,} target"
    )
    print(f"vocabulary: {sizes}")


if __name__ == "__main__":
    run_without_pandas(main)
