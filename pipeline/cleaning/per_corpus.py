"""Filters that compare a pair with its corpus. A skipped filter adds a note with the cause."""

import numpy as np

from pipeline.cleaning.alignment import MIN_PAIRS, ScoreDistribution
from pipeline.cleaning.corpus_checks import create_unaligned_error
from pipeline.cleaning.evidence import MATCH
from pipeline.cleaning.features import KEPT, REASON_CODES, RowFeatures, assign_reason
from pipeline.cleaning.language import find_wrong_language
from pipeline.cleaning.lexicon import Floats
from pipeline.cleaning.ratio import find_length_ratio_outliers
from pipeline.cleaning.script import find_wrong_script, get_script_class
from pipeline.cleaning.settings import CleanSettings
from pipeline.config.languages import Languages
from pipeline.corpus.reasons import Reason
from pipeline.storage.notes import add_note

_CORRUPT_TEXT_REASONS = (
    Reason.BAD_ENCODING,
    Reason.NON_LETTERS,
    Reason.LONG_WORD,
    Reason.WRONG_SCRIPT,
)
_MIN_NEGATIVE_SCORES = 100
# Of log lengths: the standard deviation of natural sentences, and the correlation of translations.
_MIN_LENGTH_DEVIATION, _MIN_LENGTH_CORRELATION = 0.15, 0.4


def apply_corpus_filters(
    corpus: str, features: RowFeatures, settings: CleanSettings, languages: Languages
) -> None:
    """Assign the reasons wrong_script, length_ratio and wrong_language in `features.codes`."""
    codes = features.codes
    if not np.any(codes == KEPT):
        return
    sides = list(enumerate([("source", languages.source), ("target", languages.target)]))
    for index, (side, code) in sides if settings.wrong_script else []:
        row_mask = find_wrong_script(features.scripts[:, index])
        if row_mask is not None:
            assign_reason(codes, row_mask, Reason.WRONG_SCRIPT)
        elif get_script_class(code):
            _note_skipped_filter(
                Reason.WRONG_SCRIPT, corpus, f"most are not in the script of {code}", side
            )
        else:
            _note_skipped_filter(
                Reason.WRONG_SCRIPT, corpus, f"no single script is known for {code}", side
            )
    if (max_ratio := settings.max_length_ratio) and np.any(codes == KEPT):
        row_mask = find_length_ratio_outliers(
            features.byte_lengths, features.character_lengths, codes == KEPT, max_ratio
        )
        assign_reason(codes, row_mask, Reason.LENGTH_RATIO)
    noise_count = int(
        np.isin(codes, [REASON_CODES[reason] for reason in _CORRUPT_TEXT_REASONS]).sum()
    )
    for index, (side, code) in sides if settings.wrong_language else []:
        levels = features.languages[:, index]
        row_mask = find_wrong_language(levels, features.language_labels[:, index], noise_count)
        if row_mask is not None:
            assign_reason(codes, row_mask, Reason.WRONG_LANGUAGE)
        else:
            cause = (
                f"the language identifier recognizes too few as {code}"
                if levels.any()
                else "none is long enough to identify"
            )
            _note_skipped_filter(Reason.WRONG_LANGUAGE, corpus, cause, side)


def apply_alignment_filter(
    corpus: str,
    features: RowFeatures,
    scores: Floats,
    negative_scores: Floats,
    settings: CleanSettings,
) -> float | None:
    """Assign the reason misaligned in `features.codes`, and return the threshold, if any.

    `scores` and `negative_scores` are the rows of `corpus` from `score_alignment`.
    """
    if not (pair_count := int(np.sum(features.codes == KEPT))):
        return None
    distribution = ScoreDistribution.from_scores(scores, negative_scores)
    if not len(distribution.scores):
        cause = f"it needs {MIN_PAIRS} training pairs in all, and this corpus has {pair_count}"
    elif len(distribution.negative_scores) < _MIN_NEGATIVE_SCORES:
        cause = (
            f"a threshold needs {_MIN_NEGATIVE_SCORES} sampled pairs, and this corpus has "
            f"{len(distribution.negative_scores)}"
        )
    elif distribution.resembles_random_pairing():
        if settings.check_corpora and _is_unrelated_prose(features):
            raise create_unaligned_error(corpus)
        cause = "most of its pairs score like random pairings, so check a sample of them"
    elif not distribution.can_detect_noise():
        cause = "random pairings do not score low in it, as in a list of names or a template"
    else:
        threshold = distribution.choose_threshold()
        if threshold is not None:
            assign_reason(features.codes, scores < threshold, Reason.MISALIGNED)
        return threshold
    _note_skipped_filter(Reason.MISALIGNED, corpus, cause)
    return None


def _is_unrelated_prose(features: RowFeatures) -> bool:
    """Whether the sides are sentences in their languages, and of uncorrelated lengths."""
    kept_mask = features.codes == KEPT
    if np.sum((features.languages == MATCH).all(1)) < max(MIN_PAIRS, kept_mask.sum() / 4):
        return False
    log_lengths = np.log(features.character_lengths[kept_mask]).T
    return bool(
        log_lengths.std(1).min() > _MIN_LENGTH_DEVIATION
        and np.corrcoef(log_lengths)[0, 1] < _MIN_LENGTH_CORRELATION
    )


def _note_skipped_filter(reason: Reason, corpus: str, cause: str, side: str | None = None) -> None:
    scope = f"the {side}s of " if side else ""
    add_note(f"The `{reason}` filter was skipped for {scope}`corpora.{corpus}`: {cause}.")
