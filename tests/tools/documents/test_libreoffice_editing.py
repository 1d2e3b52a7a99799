"""Compares edited files with what LibreOffice, which shares no code with Sayso, makes of them."""

import io
import subprocess
from random import Random

import openpyxl
import pytest
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.table import Table

from desktop.tools.documents import authoring
from desktop.tools.documents.base.edits import TextEditOptions
from desktop.tools.documents.spreadsheet.formulas import format_column_letters
from desktop.tools.documents.spreadsheet.sheet_operations import SheetOperation
from tests.support.documents_fixtures import read_case, read_zip_parts

pytestmark = pytest.mark.full

WORKBOOK_COUNT = 30
HEADERS = ["Key", "Kind", "Units", "Price", "Amount"]


def convert_files(directory, files, extension):
    """Return a mapping from each name in `files` to the file that LibreOffice converts it to."""
    for name, data in files.items():
        (directory / name).write_bytes(data)
    profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", extension, "--outdir", "converted", *files]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return {name: (directory / "converted" / name).with_suffix(f".{extension}").read_bytes() for name in files}


def save_workbook(workbook):
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def build_workbook(records, *, has_table):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title = "Data"
    sheet.append(HEADERS)
    for row, record in enumerate(records, 2):
        sheet.append([*record, f"=C{row}*D{row}*Report!$B$1"])
    last = len(records) + 1
    sheet.append(["Total", None, f"=SUM(C2:C{last})", None, f"=SUM($E$2:$E${last})"])
    if has_table:
        sheet.add_table(Table(displayName="Sales", ref=f"A1:E{last}"))
    workbook.defined_names["Units"] = DefinedName("Units", attr_text=f"Data!$C$2:$C${last}")
    report = workbook.create_sheet("Report")
    report.append(["factor", 2])
    report.append(["total", f"=Data!E{last + 1}"])
    report.append(["kind", f'=SUMIF(Data!B2:B{last},"a",Data!E2:E{last})'])
    report.append(["units", "=SUM(Units)+B1"])
    report.append(["column", "=SUM(Data!D:D)"])
    report.append(
        ["product", "=SUM(Sales[Amount])" if has_table else f"=SUMPRODUCT(Data!C2:C{last},Data!D2:D{last})*B1"]
    )
    return save_workbook(workbook)


def compute_report(records):
    total = sum(2 * units * price for _, _, units, price in records)
    return {
        "factor": 2,
        "total": total,
        "kind": sum(2 * units * price for _, kind, units, price in records if kind == "a"),
        "units": sum(record[2] for record in records) + 2,
        "column": sum(record[3] for record in records),
        "product": total,
    }


def edit_randomly(seed):
    """Return a workbook after random edits, and the records that it must then hold."""
    random = Random(seed)
    keys = iter(random.sample(range(1000, 2000), 60))

    def create_record():
        return (next(keys), random.choice("ab"), random.randint(1, 9), random.randint(1, 400) / 4)

    records = [create_record() for _ in range(6)]
    data = build_workbook(records, has_table=seed % 2)
    for step in range(8):
        sheet, report = openpyxl.load_workbook(io.BytesIO(data)).worksheets[:2]
        key_cells = {cell.value: cell for row in sheet.iter_rows() for cell in row}
        target = random.choice([sheet, report])
        match random.choice(["append", "insert_rows", "insert_columns", "delete", "sort", "rename", "add"]):
            case "append":
                records += (new_records := [create_record() for _ in range(random.randint(1, 3))])
                rows = [dict(zip(HEADERS, map(str, record), strict=False)) for record in new_records]
                data = authoring.append_workbook_rows(data, "a.xlsx", rows).data
                continue
            case "insert_rows":
                row = random.randint(1, target.max_row)
                fields = {
                    "action": "insert_rows",
                    "sheet": target.title,
                    "range": f"{row}:{row + random.randint(0, 2)}",
                }
            case "insert_columns":
                fields = {
                    "action": "insert_columns",
                    "sheet": target.title,
                    "range": format_column_letters(random.randint(1, 6)),
                }
            case "delete" if len(records) > 2:
                key = records.pop(random.randrange(len(records)))[0]
                fields = {"action": "delete_rows", "sheet": sheet.title, "range": str(key_cells[key].row)}
            case "sort":
                fields = {
                    "action": "sort",
                    "sheet": sheet.title,
                    "by": (random.choice(HEADERS),),
                    "descending": bool(step % 2),
                }
            case "rename":
                fields = {
                    "action": "rename_sheet",
                    "sheet": target.title,
                    "name": random.choice(["Q", "It's ", "Ü"]) + str(step),
                }
            case _:
                fields = {"action": "add_sheet", "name": f"New {step}"}
        data = authoring.apply_sheet_operations(data, "a.xlsx", [SheetOperation(**fields)]).data
    return data, records


def read_values(data):
    workbook = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
    cells = (cell for sheet in workbook for row in sheet.iter_rows() for cell in row)
    return {(cell.parent.title, cell.coordinate): cell.value for cell in cells if cell.value is not None}


def test_every_formula_has_the_value_that_libreoffice_computes_after_random_edits(tmp_path):
    edits = {f"{seed}.xlsx": edit_randomly(seed) for seed in range(WORKBOOK_COUNT)}
    # openpyxl drops the stored results, so LibreOffice cannot merely repeat them.
    files = {name: save_workbook(openpyxl.load_workbook(io.BytesIO(data))) for name, (data, _) in edits.items()}
    for name, converted_data in convert_files(tmp_path, files, "xlsx").items():
        data, records = edits[name]
        assert read_values(data) == pytest.approx(read_values(converted_data)), name
        report = openpyxl.load_workbook(io.BytesIO(converted_data), data_only=True).worksheets[1]
        rows = ([value for value in row if value is not None] for row in report.values)
        assert dict(filter(None, rows)) == pytest.approx(compute_report(records)), name


def test_libreoffice_opens_new_charts_revisions_and_comments(tmp_path):
    operation = SheetOperation(action="add_chart", sheet="Expenses", range="B1:B9,D1:D9", name="By vendor")
    workbook = authoring.apply_sheet_operations(read_case("expenses.xlsx"), "a.xlsx", [operation]).data
    parts = read_zip_parts(convert_files(tmp_path, {"a.xlsx": workbook}, "ods")["a.xlsx"])
    assert any(b"By vendor" in content for name, content in parts.items() if name.startswith("Object"))
    options = TextEditOptions(author="Sam", comment="As agreed")
    document = authoring.replace_document_text(read_case("agreement-tracked.docx"), "a.docx", "90", "30", options).data
    content = read_zip_parts(convert_files(tmp_path, {"a.docx": document}, "odt")["a.docx"])["content.xml"].decode()
    assert content.count("<dc:creator>Sam</dc:creator>") == 3  # The deletion, the insertion and the comment.
    assert "As agreed" in content
