"""Builders of archives and workbooks for the reading tests."""

import io
import zipfile

_STRICT_NAMESPACE = "http://purl.oclc.org/ooxml"


def create_zip(files, compression=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def _create_relationships(**targets):
    elements = "".join(
        f'<Relationship Id="{kind}" Type="{_STRICT_NAMESPACE}/officeDocument/relationships/{kind}" '
        f'Target="{target}"/>'
        for kind, target in targets.items()
    )
    return f"<Relationships>{elements}</Relationships>"


def create_workbook(rows_xml, shared_strings=()):
    """A Strict OOXML workbook with one sheet."""
    namespace = f'xmlns="{_STRICT_NAMESPACE}/spreadsheetml/main"'
    strings_xml = "".join(f"<si><t>{text}</t></si>" for text in shared_strings)
    return create_zip(
        {
            "_rels/.rels": _create_relationships(officeDocument="xl/workbook.xml"),
            "xl/_rels/workbook.xml.rels": _create_relationships(
                worksheet="sheet.xml", sharedStrings="/xl/strings.xml"
            ),
            "xl/workbook.xml": f'<workbook {namespace} xmlns:r="{_STRICT_NAMESPACE}/officeDocument/'
            'relationships"><sheets><sheet name="S" r:id="worksheet"/></sheets></workbook>',
            "xl/sheet.xml": f"<worksheet {namespace}><sheetData>{rows_xml}</sheetData></worksheet>",
            "xl/strings.xml": f"<sst {namespace}>{strings_xml}</sst>",
        }
    )
