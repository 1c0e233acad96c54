"""Write the HTML report."""

from pipeline.errors import run_main
from pipeline.reporting.report_page import write_report
from pipeline.storage import layout
from pipeline.workspace.schema import load_params


def main() -> None:
    write_report(load_params(), layout.REPORT_PAGE)
    print(f"The report is {layout.REPORT_PAGE}")


if __name__ == "__main__":
    run_main(main)
