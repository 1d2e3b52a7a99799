"""The Doctor page: the results of `sayso doctor`, with failed checks first."""

from PySide6.QtWidgets import QApplication

from desktop import __version__
from desktop.application.diagnostics import run_diagnostics
from desktop.tools.toolbox import DiagnosticResult
from desktop.ui.pages.base import Page, create_list, create_list_entry, create_section
from desktop.ui.widgets.controls import Button, Label, LayoutItem
from desktop.ui.widgets.tasks import spawn_task

DESCRIPTION = "Checks everything that Sayso depends on, and changes nothing."


class DoctorPage(Page):
    async def load_content(self) -> None:
        self.set_content(create_section("Doctor", DESCRIPTION), create_list([], "Checking…"))
        results = sorted(await run_diagnostics(self.assistant), key=lambda result: result.is_ok)
        report = "\n".join(
            [
                f"Sayso {__version__}",
                *(f"{_format_status(result)}: {result.subject}: {result.message}" for result in results),
            ]
        )
        copy_button = Button(
            "Copy the report", lambda: QApplication.clipboard().setText(report), role="icon", icon="copy"
        )
        retry_button = Button("Check again", lambda: spawn_task(self.load_content(), self))
        self.set_content(
            create_section("Doctor", DESCRIPTION, copy_button, retry_button),
            create_list([_create_result_entry(result) for result in results]),
        )


def _format_status(result: DiagnosticResult) -> str:
    return "OK" if result.is_ok else "Problem"


def _create_result_entry(result: DiagnosticResult) -> LayoutItem:
    status_badge = Label(_format_status(result), "pill-good" if result.is_ok else "pill-error")
    return create_list_entry("check" if result.is_ok else "warning", result.subject, result.message, status_badge)
