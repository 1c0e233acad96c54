"""Apply the length policy, and write bucketed Parquet."""

from pipeline.config.languages import Languages
from pipeline.config.load import load_section
from pipeline.sharding.parts import write_parts
from pipeline.sharding.settings import LengthSettings, ShardSettings
from pipeline.sharding.shards import check_held_out_lengths, write_shards
from pipeline.sharding.trained_sentences import hash_trained_sentences
from pipeline.storage import layout
from pipeline.storage.files import write_directory_atomically
from pipeline.storage.process import run_without_pandas


def main() -> None:
    lengths = load_section(LengthSettings, "lengths")
    settings = load_section(ShardSettings, "shards")
    languages = load_section(Languages, "languages")
    check_held_out_lengths()
    with (
        write_directory_atomically(layout.PARTS) as parts_directory,
        write_directory_atomically(layout.SHARDS) as shards_directory,
    ):
        write_parts(lengths, languages, parts_directory)
        manifest = write_shards(lengths, settings, parts_directory, shards_directory)
        train_directory = shards_directory / "train"
        hash_trained_sentences(train_directory, languages).save(train_directory)
    print(f"buckets up to {', '.join(map(str, manifest.bucket_edges))} tokens")


if __name__ == "__main__":
    run_without_pandas(main)
