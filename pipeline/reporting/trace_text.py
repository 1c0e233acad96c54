"""One record's trace from raw line to shard, as `pairloom why` prints it."""

import unicodedata

from pipeline.audit.locations import format_address, format_location
from pipeline.audit.trace import Trace, find_records, trace_record
from pipeline.corpus.reasons import REASON_DESCRIPTIONS, Reason
from pipeline.escaping import escape_control_characters
from pipeline.sharding.policy import SIDES
from pipeline.storage import layout
from pipeline.storage.files import read_json
from pipeline.tokenization.special_tokens import EOS
from pipeline.tokenization.vocabularies import Vocabularies

_FATE_DESCRIPTIONS = {
    "train": "kept for training",
    "valid": "held out for validation",
    "test": "held out for testing",
}


def explain_records(query: str) -> str:
    """The output of `pairloom why` for FILE:LINE, CORPUS:N or text."""
    locations, match_count = find_records(query)
    vocabularies = Vocabularies.load(layout.VOCAB)
    paragraphs = [_format_trace(trace_record(location), vocabularies) for location in locations]
    if match_count > len(locations):
        paragraphs.append(
            f"These are {len(locations)} of {match_count:,} records that match. To select another, "
            "give its CORPUS:N or more of its text."
        )
    return "\n\n".join(paragraphs)


def _format_trace(trace: Trace, vocabularies: Vocabularies) -> str:
    record = trace.ledger
    outcome = (
        _FATE_DESCRIPTIONS.get(record["fate"])
        or f"dropped as {record['reason']}: {REASON_DESCRIPTIONS[Reason(record['reason'])]}"
    )
    rows = [("file", format_location(record))]
    if trace.related_record:
        label = "same as" if record["reason"] == Reason.DUPLICATE else "held out at"
        rows.append((label, f"{record['same_as']} ({format_location(trace.related_record)})"))
    if record["reason"] == Reason.TOO_LONG:
        limits = read_json(layout.METRICS / "data.json").get("limits", {})  # none from 0.3.0
        rows += [(f"{side} limit", f"{limit:,} tokens") for side, limit in limits.items() if limit]
    for side, prefix in SIDES.items():
        raw, cleaned = record[prefix], trace.cleaned[prefix]
        rows.append((side, raw))
        if cleaned != raw:
            rows.append(("  cleaned", f"{cleaned}   ({_describe_normalization(raw, cleaned)})"))
        if trace.encoded:
            pieces = getattr(vocabularies, side).get_pieces(trace.encoded[f"{prefix}_ids"])
            rows.append((f"  {len(pieces):,} tokens", " ".join(pieces)))
    if all(trace.cleaned[prefix] == record[prefix] for prefix in SIDES.values()):
        rows.append(("cleaning", "changed nothing"))
    if record["alignment"] is not None:
        rows.append(("alignment", f"{record['alignment']:+.2f}"))
    for shard in trace.shard_rows:
        part = f", part {shard['part']}" if len(trace.shard_rows) > 1 else ""
        rows.append(("shard", f"{shard['path']}{part}"))
        for side, prefix in SIDES.items():
            ids, truncated_count = shard[f"{prefix}_ids"], record[f"{prefix}_tokens_cut"]
            if truncated_count or part:
                eos_note = "" if ids[-1] == EOS else ", including EOS"
                loss = f"   ({truncated_count:,} truncated{eos_note})"
                pieces = getattr(vocabularies, side).get_pieces(ids)
                rows.append((f"  {side}", " ".join(pieces) + loss * bool(truncated_count)))
    lines = [f"  {label:<14}{escape_control_characters(text)}" for label, text in rows]
    return "\n".join([f"{format_address(record)} is {outcome}", *lines])


def _describe_normalization(raw: str, cleaned: str) -> str:
    collapsed = " ".join(raw.split())
    changes = {
        "whitespace normalized": collapsed != raw,
        "composed to NFC": not unicodedata.is_normalized("NFC", collapsed),
        "lowercased": raw != raw.lower() and cleaned == cleaned.lower(),
        "byte-order mark removed": "\ufeff" in raw,
    }
    return ", ".join(change for change, is_applied in changes.items() if is_applied)
