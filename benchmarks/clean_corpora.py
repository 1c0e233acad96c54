"""Clean human translations, for measuring the false positive rate of the default filters."""

import contextlib
import gettext
import random
import re
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from benchmarks.harness import enter_temporary_workspace, find_mirror_files, run_stages
from pipeline.cleaning.clean import clean_corpora
from pipeline.cleaning.settings import CleanSettings
from pipeline.config.languages import Languages
from pipeline.storage import layout, partitions
from pipeline.text.normalization import Normalizer

_LOCALE_DIRECTORY = Path("/usr/share/locale")
_SAMPLE_SIZES = (5, 40, 200, 900, 5000, 30_000)
# Name: the source and target languages, and the files in the mirror.
_MIRRORED_CORPORA = {
    "Multi30k de": ("en", "de", "raw/train.en.gz", "raw/train.de.gz"),
    "Multi30k fr": ("en", "fr", "raw/train.en.gz", "raw/train.fr.gz"),
    "Tatoeba fr": ("en", "fr", "fra-eng.zip"),
    "Tatoeba zh": ("en", "zh", "cmn-eng.zip"),
    "Kyoto": ("en", "ja", "kyoto-bds.en-ja.tsv.gz"),
    "NTREX": ("en", "fr", "newstest2019-src.eng.txt", "newstest2019-ref.fra.txt"),
    "TICO-19": ("en", "fr", "all.en-fr.tmx"),
    "AmericasNLP bzd": ("es", "bzd", "bzd/train.es", "bzd/train.bzd"),
    "AmericasNLP hch": ("es", "hch", "hch/train.es", "hch/train.hch"),
    "Python docs": ("en", "fr", "python-docs-fr-3.11.tar.xz"),
}


@dataclass(frozen=True)
class Corpus:
    name: str
    source: str
    target: str
    pairs: list[tuple[str, str]]


def read_mirrored_corpora() -> Iterator[Corpus]:
    """Yield the readable records of the starter and of the mirror's corpora."""
    with enter_temporary_workspace("starter", {}):
        yield Corpus("Starter", "en", "fr", _ingest_pairs())
    for name, (source, target, *patterns) in _MIRRORED_CORPORA.items():
        changes = {
            "languages": {"source": source, "target": target},
            "downloads": {},
            "corpora.starter.files": [str(find_mirror_files(pattern)[0]) for pattern in patterns],
        }
        with enter_temporary_workspace("starter", changes):
            yield Corpus(name, source, target, _ingest_pairs())


def _ingest_pairs() -> list[tuple[str, str]]:
    run_stages(["download", "ingest"])
    records = partitions.read_tables(
        layout.INGESTED / "starter", ["src", "tgt", "reason"]
    ).to_pylist()
    return [(row["src"], row["tgt"]) for row in records if row["reason"] is None]


def read_catalogues(held_out: bool) -> Iterator[Corpus]:
    """Yield the system's gettext catalogues, for the `held_out` or development half of locales."""
    for path in sorted(_LOCALE_DIRECTORY.glob("*/LC_MESSAGES/*.mo")):
        locale = path.parts[-3]
        language = locale.partition("@")[0]
        if path.is_symlink() or language.partition("_")[0] == "en":
            continue
        if zlib.crc32(locale.encode()) % 2 == held_out and (pairs := _read_catalogue(path)):
            yield Corpus(f"{locale}/{path.stem}", "en", language, pairs)


def _read_catalogue(path: Path) -> list[tuple[str, str]]:
    """Return the singular forms without their contexts, and without the translator credits."""
    try:
        with path.open("rb") as file:
            messages = vars(gettext.GNUTranslations(file))["_catalog"]
    except UnicodeDecodeError, IndexError, ValueError:  # a header that gettext cannot parse
        return []
    pairs = []
    for key, target in messages.items():
        message_id, plural_index = key if isinstance(key, tuple) else (key, 0)
        source = message_id.rpartition("\x04")[2]
        if (
            source
            and target.strip()
            and not plural_index
            and not re.fullmatch("translator.credits", source, re.I)
        ):
            pairs.append((source, target))
    return pairs


def sample_corpus(corpus: Corpus) -> Iterator[Corpus]:
    """Yield a random sample of each size below that of `corpus`, in the original order."""
    rng = random.Random(corpus.name)
    for size in _SAMPLE_SIZES:
        if size < len(corpus.pairs):
            indices = sorted(rng.sample(range(len(corpus.pairs)), size))
            yield replace(corpus, pairs=[corpus.pairs[index] for index in indices])


def find_drops(corpus: Corpus) -> pd.DataFrame:
    """Return the pairs that `clean` drops, other than duplicates and empty or copied targets."""
    pairs = pd.DataFrame(corpus.pairs, columns=["src", "tgt"])
    sources, targets = zip(*corpus.pairs, strict=True)
    nulls, lines = pa.nulls(len(pairs), pa.string()), range(1, len(pairs) + 1)
    records = pa.table(
        {"src": sources, "tgt": targets, "line": lines, "file_line": lines}
        | {"reason": nulls, "same_as": nulls, "fate": pa.repeat("train", len(pairs))}
        | dict.fromkeys(("corpus", "file"), pa.repeat("sample", len(pairs)))
    )
    languages = Languages(source=corpus.source, target=corpus.target)
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(None):
        directory = Path(name)
        partitions.write_table(records, directory / "records" / partitions.format_name("sample", 0))
        clean_corpora(
            CleanSettings(), languages, Normalizer(), ["sample"], directory / "records", directory
        )
        pairs["reason"] = partitions.read_tables(directory / "fates")["reason"].to_pylist()
    dropped = pairs[pairs["reason"].notna() & ~pairs["reason"].isin(["duplicate", "empty", "copy"])]
    return dropped[dropped["src"].str.casefold() != dropped["tgt"].str.casefold()]
