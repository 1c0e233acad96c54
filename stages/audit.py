"""Account for every record, and measure what the length policy costs. Needs no model."""

from pipeline.audit.ledger import write_ledger
from pipeline.audit.statistics import Audit
from pipeline.config.languages import Languages
from pipeline.config.load import load_section
from pipeline.errors import run_main
from pipeline.reporting.audit_page import write_audit_page
from pipeline.sharding.settings import LengthSettings, ShardSettings
from pipeline.storage import layout
from pipeline.storage.files import write_csv, write_directory_atomically, write_json


def main() -> None:
    audit = Audit.load(
        load_section(LengthSettings, "lengths"), load_section(ShardSettings, "shards")
    )
    with write_directory_atomically(layout.LEDGER) as directory:
        write_ledger(audit.policy, directory)
    write_json(layout.METRICS / "data.json", audit.compute_metrics())
    for side in audit.outcome.sides:
        path = layout.PLOTS / "lengths" / f"{side}.csv"
        write_csv(path, ["tokens", "pairs"], audit.compute_length_histogram(side))
    write_csv(layout.PLOTS / "buckets.csv", ["up_to", "rows", "tokens", "positions"], audit.buckets)
    write_audit_page(audit, load_section(Languages, "languages"), layout.AUDIT_PAGE)


if __name__ == "__main__":
    run_main(main)
