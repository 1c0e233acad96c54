"""An exported model, run by CTranslate2 without torch."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.errors import UserError, import_extra
from pipeline.models.metadata import ModelMetadata
from pipeline.search.hypothesis import Hypothesis, compute_max_lengths
from pipeline.tokenization.special_tokens import BOS, EXCLUDED_TOKEN_LOG_PROB, PAD
from pipeline.tokenization.vocabularies import Vocabularies
from pipeline.tokenization.vocabulary import Vocabulary
from pipeline.translation.settings import DecodeSettings

EXCLUDED_TOKEN_BIAS = -1e4  # a finite substitute for minus infinity
_BATCH_ROWS = 64  # a larger batch does not fit in a core's cache


class CTranslate2Engine:
    """Implements `translator.Engine` for the export in `directory`."""

    def __init__(
        self, directory: Path, metadata: ModelMetadata, vocabularies: Vocabularies
    ) -> None:
        ctranslate2 = import_extra("ctranslate2", "export")
        self._length_ratio, self._vocabularies = metadata.length_ratio, vocabularies
        self._target_ids = {
            piece: token_id for token_id, piece in enumerate(vocabularies.target.entries)
        }
        try:
            # One single-threaded worker per core is faster than one multithreaded worker.
            self._model = ctranslate2.Translator(
                str(directory), inter_threads=pa.cpu_count(), intra_threads=1
            )
        except (RuntimeError, ValueError) as error:
            raise UserError(
                f"The export in {directory} is corrupt ({error}). Export it again."
            ) from error

    def search(self, sources: pa.ListArray, settings: DecodeSettings) -> list[list[Hypothesis]]:
        if settings.search == "sample":
            raise UserError("An export cannot sample reproducibly. Sample from the model's bundle.")
        pieces = _convert_to_pieces(self._vocabularies.source, sources)
        max_lengths = compute_max_lengths(
            np.asarray(sources.value_lengths()), self._length_ratio, settings.max_length
        )
        pending: dict[int, Any] = {}
        # `max_decoding_length` applies to a whole call, so sources are grouped by it.
        for max_length in np.unique(max_lengths)[::-1]:
            indices = np.flatnonzero(max_lengths == max_length).tolist()
            results = self._model.translate_batch(
                [pieces[index] for index in indices],
                asynchronous=True,
                max_batch_size=max(1, _BATCH_ROWS // settings.beam),
                use_vmap=True,
                beam_size=settings.beam,
                num_hypotheses=settings.n_best,
                length_penalty=settings.length_penalty,
                no_repeat_ngram_size=settings.no_repeat_ngram or 0,
                suppress_sequences=[
                    [piece] for piece in self._vocabularies.target.get_pieces([PAD, BOS])
                ],
                max_input_length=0,
                max_decoding_length=int(max_length),
                min_decoding_length=0,
                return_scores=True,
                return_end_token=True,
            )
            pending.update(zip(indices, results, strict=True))
        return [
            self._convert_result(pending[index].result(), settings) for index in range(len(pieces))
        ]

    def score(self, sources: pa.ListArray, targets: pa.ListArray) -> list[float]:
        source_pieces = _convert_to_pieces(self._vocabularies.source, sources)
        target_pieces = _convert_to_pieces(self._vocabularies.target, targets)
        try:
            results = self._model.score_batch(
                source_pieces, target_pieces, max_batch_size=_BATCH_ROWS, max_input_length=0
            )
        except RuntimeError as error:
            raise UserError(
                f"A pair is too long for this export ({error}). Use the bundle."
            ) from error
        return [
            float(
                sum(
                    log_prob if log_prob > EXCLUDED_TOKEN_BIAS / 2 else EXCLUDED_TOKEN_LOG_PROB
                    for log_prob in result.log_probs
                )
            )
            for result in results
        ]

    def find_copied_positions(self, source: list[int], output: list[int]) -> dict[int, int]:
        return {}  # a model with the copy head cannot be exported

    def _convert_result(self, result: Any, settings: DecodeSettings) -> list[Hypothesis]:
        return [
            Hypothesis.from_ids(
                [self._target_ids[piece] for piece in pieces],
                score * len(pieces) ** settings.length_penalty,
            )
            for pieces, score in zip(result.hypotheses, result.scores, strict=True)
        ]


def _convert_to_pieces(vocabulary: Vocabulary, id_rows: pa.ListArray) -> list[list[str]]:
    """Return the pieces of each row without its EOS, which CTranslate2 appends."""
    return [vocabulary.get_pieces(ids[:-1]) for ids in id_rows.to_pylist()]
