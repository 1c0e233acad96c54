"""Learn vocabularies from the training pairs."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.languages import Languages, get_base_language
from pipeline.errors import UserError
from pipeline.storage import partitions
from pipeline.storage.columns import count_values
from pipeline.storage.partitions import has_fate
from pipeline.text.normalization import Normalizer
from pipeline.tokenization.settings import VocabSettings, WordSettings
from pipeline.tokenization.special_tokens import UNK
from pipeline.tokenization.vocabularies import Vocabularies
from pipeline.tokenization.vocabulary import (
    Segmenter,
    SubwordVocabulary,
    Vocabulary,
    WordVocabulary,
)

_SAMPLE_PAIR_COUNT = 300_000
_MAX_SAMPLE_CHARACTERS = 1000  # per side; SentencePiece skips longer lines


def inherit_vocabularies(base_bundle: Path, clean_directory: Path) -> Vocabularies:
    """Load the vocabularies of `base_bundle` for fine-tuning. Its lowercasing must match."""
    inherited = Vocabularies.load(base_bundle)
    if inherited.normalizer.lowercase != Normalizer.load(clean_directory).lowercase:
        lowercase = str(inherited.normalizer.lowercase).lower()
        raise UserError(f"Set `clean.lowercase` to {lowercase}, as in the `train.init_from` model.")
    return inherited


def learn_vocabularies(
    settings: VocabSettings, languages: Languages, clean_directory: Path
) -> Vocabularies:
    """Learn the source and target vocabularies from the training pairs in `clean_directory`."""
    size = None if settings.size == "auto" else settings.size
    if settings.kind == "word":
        source, target = _learn_words(settings, size, languages, clean_directory)
    else:
        source, target = _learn_subwords(settings, size, clean_directory)
    return Vocabularies(source, target, Normalizer.load(clean_directory))


def _iter_training_text(clean_directory: Path) -> Iterator[pa.Table]:
    for name in partitions.list_names(clean_directory / "fates"):
        training_mask = has_fate(
            partitions.read_table(clean_directory / "fates" / name, ["fate"]), "train"
        )
        yield partitions.read_table(clean_directory / "text" / name).filter(training_mask)


def _learn_subwords(
    settings: VocabSettings, size: int | None, clean_directory: Path
) -> list[Vocabulary]:
    pair_count = int(
        has_fate(partitions.read_tables(clean_directory / "fates", ["fate"]), "train").sum()
    )
    rng = np.random.default_rng(0)
    sample = pa.concat_tables(
        text.filter(rng.random(len(text)) < _SAMPLE_PAIR_COUNT / pair_count)
        for text in _iter_training_text(clean_directory)
    )
    src, tgt = (
        pc.utf8_slice_codeunits(side, 0, _MAX_SAMPLE_CHARACTERS).to_pylist() for side in sample
    )
    if settings.shared:
        return [SubwordVocabulary.learn(src + tgt, settings.kind, size, pair_count)] * 2
    return [SubwordVocabulary.learn(lines, settings.kind, size, pair_count) for lines in (src, tgt)]


def _learn_words(
    settings: VocabSettings, size: int | None, languages: Languages, clean_directory: Path
) -> list[Vocabulary]:
    segmenters = [
        _create_segmenter(settings.word, language_code)
        for language_code in (languages.source, languages.target)
    ]
    counts: list[Counter[str]] = [Counter(), Counter()]
    for text in _iter_training_text(clean_directory):
        for side, segmenter, word_counts in zip(text, segmenters, counts, strict=True):
            for chunk, count in count_values(pc.list_flatten(pc.split_pattern(side, " "))).items():
                for word in segmenter.split(chunk):
                    word_counts[word] += count
    if settings.shared:
        counts = [counts[0] + counts[1]] * 2
    min_frequency = settings.word.min_frequency
    vocabularies: list[Vocabulary] = [
        WordVocabulary.learn(word_counts, segmenter, min_frequency, size)
        for word_counts, segmenter in zip(counts, segmenters, strict=True)
    ]
    if min(map(len, vocabularies)) == UNK + 1:
        raise UserError(
            f"No word occurs {min_frequency:,} times. Lower `vocab.word.min_frequency`."
        )
    return vocabularies


def _create_segmenter(settings: WordSettings, language_code: str) -> Segmenter:
    use_jieba = settings.segmenter == "auto" and get_base_language(language_code) == "zh"
    return Segmenter(use_jieba, settings.split_punctuation)
