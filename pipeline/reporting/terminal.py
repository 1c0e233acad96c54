"""Print a document's findings and tables."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text as RichText

from pipeline.escaping import escape_control_characters
from pipeline.reporting.document import Cell, Document, Table, Text

_MAX_TEXT_LENGTH = 160


def _create_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def print_document(document: Document, findings_last: bool = False) -> None:
    """Print the sections that have table rows, after the findings unless `findings_last`."""
    console, findings = _create_console(), list(map(escape_control_characters, document.findings))
    console.print(escape_control_characters(document.title), style="bold")
    if not findings_last:
        for finding in findings:
            console.print(f"- {finding}", soft_wrap=True)
    for section in document.sections:
        if tables := [table for table in section.tables if table.rows]:
            console.print(f"\n{escape_control_characters(section.title)}", style="bold")
            if section.note:
                console.print(escape_control_characters(section.note), style="dim", soft_wrap=True)
            for table in tables:
                console.print(_render_table(table))
    if findings_last:
        console.print("", *findings, sep="\n", soft_wrap=True)


def _render_table(table: Table) -> RichTable:
    rendered = RichTable(
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        title=escape_control_characters(table.caption) or None,
        title_justify="left",
    )
    for header, is_numeric in zip(table.columns, table.numeric_column_mask, strict=True):
        rendered.add_column(
            escape_control_characters(header),
            justify="right" if is_numeric else "left",
            overflow="fold",
        )
    for row in table.rows:
        rendered.add_row(*map(_render_cell, row))
    return rendered


def _render_cell(cell: Cell) -> RichText:
    if not isinstance(cell, Text):
        return RichText(f"{cell:,}" if isinstance(cell, int) else escape_control_characters(cell))
    text = cell.truncate_text(_MAX_TEXT_LENGTH)
    return RichText.assemble(
        escape_control_characters(text.kept),
        (f"⟦{escape_control_characters(text.lost)}⟧" if text.lost else "", "red"),
    )
