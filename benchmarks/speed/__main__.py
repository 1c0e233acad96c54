"""Time pairloom against its peers: python -m benchmarks.speed [ROW ...]

Each row that runs replaces its own entry in results.json, and the table in docs/benchmarks.md.
"""

import re
import sys
from dataclasses import asdict

from benchmarks.harness import describe_machine
from benchmarks.process import ROOT
from benchmarks.speed import data, decoding, training
from pipeline.storage.files import Json, read_json, write_json, write_text

_ROWS = {
    "time_to_bleu": training.measure_time_to_bleu,
    "train_tokens": training.measure_transformer_throughput,
    "rnn_train_tokens": training.measure_lstm_throughput,
    "beam": decoding.measure_beam_search,
    "beam_exported": decoding.measure_exported_beam_search,
    "clean": data.measure_cleaning,
    "encode": data.measure_encoding,
}
_RESULTS_PATH, _PAGE_PATH = ROOT / "benchmarks/results.json", ROOT / "docs/benchmarks.md"
_HEADER = "| Row | Case | pairloom | Peer | Ratio | Goal | Share of peak | Peak MiB |"


def main() -> None:
    names = sys.argv[1:] or list(_ROWS)
    if unknown := set(names) - set(_ROWS):
        sys.exit(f"There is no row {min(unknown)}. Choose from {', '.join(_ROWS)}.")
    rows = read_json(_RESULTS_PATH)["rows"] if _RESULTS_PATH.exists() else {}
    for name in names:
        cases = [asdict(comparison) | {"ratio": comparison.ratio} for comparison in _ROWS[name]()]
        rounded = [
            case | {side: round(case[side], 2) for side in ("ours", "peer")} for case in cases
        ]
        rows[name] = {"machine": describe_machine(), "cases": rounded}
        rows = {row: rows[row] for row in _ROWS if row in rows}
        ratios = {
            row: min(case["ratio"] for case in result["cases"] if case["counts"])
            for row, result in rows.items()
        }
        write_json(_RESULTS_PATH, {"ratios": ratios, "rows": rows})
        page = _PAGE_PATH.read_text(encoding="utf-8")
        write_text(_PAGE_PATH, re.sub(re.escape(_HEADER) + r"(\n\|.*)*", _format_table(rows), page))
        print(_format_table({name: rows[name]}), flush=True)


def _format_table(rows: Json) -> str:
    lines = [_HEADER, "|" + "---|" * (_HEADER.count("|") - 1)]
    for name, row in rows.items():
        for index, case in enumerate(row["cases"]):
            digits = 1 if case["unit"] == "s" else 0
            cells = [
                "" if index else f"`{name}`",
                case["case"],
                f"{case['ours']:,.{digits}f} {case['unit']}",
                f"{case['peer']:,.{digits}f}",
                f"{case['ratio']:.2f}×",
                f"{case['goal']:g}×" + (", missed" if case["ratio"] < case["goal"] else ""),
                " / ".join(f"{share:.0%}" for share in case["share_of_peak"] or ()),
                " / ".join(f"{mib:,}" for mib in (case["ours_mib"], case["peer_mib"]) if mib),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
