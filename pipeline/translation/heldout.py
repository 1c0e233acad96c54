"""Translate a test set, and compute the diagnostics that need the model."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.escaping import escape_formula
from pipeline.models.batch import IdRows
from pipeline.models.bundle import Bundle
from pipeline.search.greedy import search_greedy
from pipeline.search.hypothesis import Hypothesis, compute_max_lengths
from pipeline.search.scoring import compute_attention, score_targets
from pipeline.storage import partitions
from pipeline.storage.columns import Mask, sum_rows
from pipeline.storage.files import Json, write_json
from pipeline.storage.heldout import HeldOutSet
from pipeline.text.sentence_hashes import SentenceHashes
from pipeline.tokenization.special_tokens import EOS
from pipeline.translation.settings import DecodeSettings
from pipeline.translation.torch_engine import TorchEngine
from pipeline.translation.translator import Translator

_MAX_SENTENCES, _MAX_CHARACTERS = 1000, 2000
_ATTENTION_MAP_COUNT, _ATTENTION_TOKENS = 3, 12


def _compute_diagnostics(bundle: Bundle, sources: list[str], references: list[str]) -> Json:
    """Return token accuracy by position and attention maps, for a sample of the pairs."""
    stride = -(-len(sources) // _MAX_SENTENCES)
    sources, references = (
        [line[:_MAX_CHARACTERS] for line in side[::stride]] for side in (sources, references)
    )
    source_ids = IdRows.from_column(bundle.vocabularies.encode_sources(sources))
    target_ids = IdRows.from_column(bundle.vocabularies.encode_targets(references))
    outputs = search_greedy(
        bundle.model,
        source_ids,
        compute_max_lengths(source_ids.lengths, bundle.metadata.length_ratio),
    )
    return {
        "accuracy": _compute_accuracy_by_position(bundle, source_ids, target_ids, outputs),
        "attention": _compute_attention_maps(bundle, source_ids, outputs),
    }


def _compute_accuracy_by_position(
    bundle: Bundle, source_ids: IdRows, target_ids: IdRows, outputs: list[Hypothesis]
) -> list[Json]:
    """Count the correct tokens at each position, with teacher forcing and in `outputs`."""
    total, forced, free = np.zeros((3, target_ids.lengths.max()), np.int64)
    for index, (scores, output) in enumerate(
        zip(score_targets(bundle.model, source_ids, target_ids), outputs, strict=True)
    ):
        expected = np.array(target_ids.get_row(index))
        actual = (output.ids + [EOS] * (not output.cut_off))[: len(expected)]
        total[: len(expected)] += 1
        forced[: len(expected)] += scores.predicted_ids == expected
        free[: len(actual)] += expected[: len(actual)] == actual
    return [
        {"position": t + 1, "tokens": int(total[t]), "forced": int(forced[t]), "free": int(free[t])}
        for t in range(len(total))
    ]


def _compute_attention_maps(
    bundle: Bundle, source_ids: IdRows, outputs: list[Hypothesis]
) -> list[Json]:
    """Return the attention weights of the sentences nearest to `_ATTENTION_TOKENS` in length."""
    lengths = np.maximum(source_ids.lengths, [output.length for output in outputs])
    maps = []
    for index in np.argsort(abs(lengths - _ATTENTION_TOKENS), kind="stable")[:_ATTENTION_MAP_COUNT]:
        source, output = source_ids.get_row(index), [*outputs[index].ids, EOS]
        if lengths[index] > 4 * _ATTENTION_TOKENS:
            continue
        weights = compute_attention(bundle.model, source, output)
        if weights is not None:
            maps.append(
                {
                    "source": bundle.vocabularies.source.get_pieces(source),
                    "output": bundle.vocabularies.target.get_pieces(output),
                    "weights": weights.astype(float).round(2).tolist(),
                }
            )
    return maps


def decode_set(
    bundle: Bundle,
    trained_on: SentenceHashes,
    held_out: HeldOutSet,
    settings: DecodeSettings,
    path: Path,
) -> None:
    """Translate `held_out`. Write the table to `path`, and the diagnostics beside it as JSON.

    `trained_on` holds the hashes of the sentences that `bundle` and its ancestors were trained on.
    """
    translator = Translator(TorchEngine(bundle), bundle.vocabularies, bundle.metadata)
    # No splitting, so that the scores show the effect of a length limit on long sentences.
    n_best = translator.search(held_out.sources, settings, split_overlong=False)
    columns = {
        "source": held_out.sources,
        "references": held_out.references,
        "output": [translations[0].text for translations in n_best],
        "src_len": bundle.vocabularies.encode_sources(held_out.sources).value_lengths(),
        "cut_off": [translations[0].cut_off for translations in n_best],
    }
    if settings.n_best > 1:
        columns["n_best"] = [
            [
                f"{translation.score:.4f}\t{escape_formula(translation.text)}"
                for translation in translations
            ]
            for translations in n_best
        ]
    diagnostics = _compute_diagnostics(
        bundle, held_out.sources, [texts[0] for texts in held_out.references]
    )
    if trained_on.fine_tuned:
        # `split` keeps test sentences out of this run's training, so any match is the base's.
        columns["seen_by_base"] = _find_seen_sentences(trained_on, held_out)
        diagnostics["base_known"] = trained_on.complete
    partitions.write_table(pa.table(columns), path)
    write_json(path.with_suffix(".json"), diagnostics)


def _find_seen_sentences(trained_on: SentenceHashes, held_out: HeldOutSet) -> Mask:
    """Return whether each source, or any of its references, is in `trained_on`."""
    references = pa.array(held_out.references)
    seen_references = trained_on.find_texts(references.flatten())
    seen_counts = sum_rows(seen_references, np.asarray(references.value_lengths()))
    return trained_on.find_texts(pa.array(held_out.sources)) | (seen_counts > 0)
