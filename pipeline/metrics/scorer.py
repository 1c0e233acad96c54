"""Text normalization and corpus metrics, shared by validation and evaluation."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sacrebleu import BLEU, TER
from sacrebleu.metrics.base import Metric

from pipeline.config.languages import UNSPACED_LANGUAGES, get_base_language
from pipeline.errors import UserError

# sacreBLEU selects a tokenizer only for zh, ja and ko, and only by those exact codes.
_TOKENIZER_BY_LANGUAGE = (
    dict.fromkeys(UNSPACED_LANGUAGES, "char")
    | dict.fromkeys(("zh", "yue", "wuu", "lzh"), "zh")
    | {"ja": "ja-mecab", "ko": "ko-mecab"}
)
# Control characters other than white space, soft hyphens, zero-width spaces and bidi controls.
# The joiners U+200C and U+200D are spelling in Persian and Indic scripts, and stay.
_INVISIBLE_PATTERN = re.compile(
    r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e"
    r"\u2060-\u2064\u2066-\u2069\ufeff]"
)
# The continuation markers of subword-nmt, WordPiece and OpenNMT.
_CONTINUATION_PATTERN = re.compile(r"(?<=\S)@@(?: |$)|(?<=[^\s#]) ##(?=[^\s#])| ?\uffed ?")
_WORD_START = "\u2581"  # SentencePiece's marker
_PIECES_PATTERN = re.compile(f"^{_WORD_START}| {_WORD_START}\\S")
# SentencePiece's surface form of UNK. As one character, it is one token under every tokenizer.
_UNK_CHARACTER = "\u2047"


def normalize_for_scoring(text: str) -> str:
    """Return a hypothesis or reference as it is scored.

    That is in NFC, with single spaces, without invisible characters or subword markers, and
    with UNK as one character.
    """
    text = " ".join(_INVISIBLE_PATTERN.sub("", text).split())
    if _PIECES_PATTERN.search(text):
        text = text.replace(" ", "")
    text = _CONTINUATION_PATTERN.sub("", text).replace(_WORD_START, " ")
    text = text.replace("<unk>", f" {_UNK_CHARACTER} ")
    return unicodedata.normalize("NFC", " ".join(text.split()))


def create_bleu_metric(language: str, tokenize: str = "auto", lowercase: bool = False) -> BLEU:
    """Return BLEU with the tokenizer `tokenize`, or for "auto" the one for `language`."""
    if tokenize == "auto":
        tokenize = _TOKENIZER_BY_LANGUAGE.get(get_base_language(language), "13a")
    try:
        return BLEU(lowercase=lowercase, tokenize=tokenize)
    except RuntimeError as error:
        raise UserError(
            f"BLEU needs the {tokenize} tokenizer, which is not installed. In the workspace's "
            f"environment, run: pip install 'sacrebleu[{tokenize[:2]}]'. Or set "
            "`evaluate.tokenize` to char."
        ) from error


def check_tokenizer(language: str, tokenize: str) -> None:
    """Raise UserError if BLEU's tokenizer for `tokenize` and the target `language` is missing."""
    create_bleu_metric(language, tokenize)


def compute_statistics(
    metric: Metric, hypotheses: Sequence[str], references: Sequence[Sequence[str]]
) -> NDArray[np.float64]:
    """Return a row of statistics for each hypothesis, against its own list of `references`.

    The lists may differ in length: none is padded. `compute_score` gives the corpus score.
    """
    # sacreBLEU's Python API would silently truncate to the shortest list.
    if (
        not hypotheses
        or len(hypotheses) != len(references)
        or any(isinstance(texts, str) or not texts for texts in references)
    ):
        raise UserError(
            f"Cannot score {len(hypotheses):,} hypotheses against {len(references):,} lists of "
            "references: each hypothesis needs one list, with at least one reference."
        )
    rows = [
        metric._extract_corpus_statistics([hypothesis], [[text] for text in texts])[0]
        for hypothesis, texts in zip(hypotheses, references, strict=True)
    ]
    # For the signature. Repeating a reference, as the reference files do, changes TER alone.
    reference_counts = set(map(len, references))
    metric.num_refs = (
        -1 if isinstance(metric, TER) and len(reference_counts) > 1 else max(reference_counts)
    )
    return np.array(rows, np.float64)


def compute_score(metric: Metric, statistics: NDArray[np.float64]) -> float:
    """Return the corpus score of the sentences with these rows of `statistics`."""
    return float(metric._compute_score_from_stats(statistics.sum(0).tolist()).score)
