"""The Web page: the search service and its key, and the renderer for fetched pages."""

from desktop.settings.secret_store import KeyringError
from desktop.tools.web.search_services import SEARCH_SERVICES
from desktop.tools.web.secret_kind import WebSecretKind
from desktop.tools.web.settings import WEB_SECTION
from desktop.tools.web.toolbox import WebToolbox
from desktop.ui.pages.base import Page, create_card, create_field, create_section
from desktop.ui.pages.settings.tools.server_tools import create_server_tool_section
from desktop.ui.pages.settings.tools.toggles import create_tool_switch
from desktop.ui.widgets.controls import (
    STRETCH,
    Button,
    Label,
    LayoutItem,
    create_combo_box,
    create_line_edit,
    create_row,
)
from desktop.ui.widgets.tasks import spawn_task

# Value of the `web.renderer` setting -> (label, hint).
RENDERERS = {
    "": ("Nothing", "The model is told that the page could not be read."),
    "chromium": ("Chromium on this computer", "It runs in the background, without your logins or history."),
    "tavily": ("Tavily", "The page's address goes to Tavily, and uses credits of your plan."),
}


class WebPage(Page):
    async def load_content(self) -> None:
        self.toolbox = await self.assistant.get_toolbox(WebToolbox)
        self._render_page(self.settings.get_section(WEB_SECTION).search)

    def _render_page(self, service_name: str) -> None:
        """Draw the page for `service_name`, which may be unsaved: SearXNG is saved only once it has an address."""
        self.service_name = service_name
        titles = {"": "None"} | {name: service.title for name, service in SEARCH_SERVICES.items()}
        self.service_combo_box = create_combo_box(
            "Search service", titles, service_name, on_change=self._choose_service
        )
        self.set_content(
            create_section(
                "Search", "Once a chat has seen your files, mail or notes, Sayso shows each query and asks first."
            ),
            create_card(
                create_field("Search service", create_row(self.service_combo_box, STRETCH)),
                *self._create_service_fields(),
            ),
            create_section("Pages", "Addresses on this computer or your own network are read only when you type them."),
            create_card(
                create_tool_switch(self, "Let Sayso read web pages", "web_fetch"), *self._create_renderer_fields()
            ),
            *create_server_tool_section(self),
        )

    def _create_service_fields(self) -> list[LayoutItem]:
        if not self.service_name:
            return [
                Label(
                    "Tavily and Brave Search need a key. SearXNG is a server of your own. "
                    "With Anthropic or OpenAI, you can use their search instead: see below.",
                    "meta",
                    wrap=True,
                )
            ]
        if SEARCH_SERVICES[self.service_name].key_header:
            self.credential_edit = create_line_edit(
                "Search key", placeholder="Paste a key, or leave empty to keep the stored one", is_secret=True
            )
            credential_field = create_field("Key", self.credential_edit, "It is kept in the system's keyring.")
        else:
            self.credential_edit = create_line_edit(
                "Search server", self.settings.get_section(WEB_SECTION).base_url, "http://127.0.0.1:8888"
            )
            credential_field = create_field(
                "Address", self.credential_edit, "The server must have json among its search formats."
            )
        self.test_button = Button("Save and test", self._start_test, "primary")
        self.credential_edit.returnPressed.connect(self.test_button.click)
        self.in_memory_button = Button("Keep the key until I quit", lambda: self._start_test(in_memory=True))
        self.status_label = Label(wrap=True)
        self.in_memory_button.hide()
        self.status_label.hide()
        return [credential_field, create_row(self.test_button, self.in_memory_button, STRETCH), self.status_label]

    def _create_renderer_fields(self) -> list[LayoutItem]:
        web_settings = self.settings.get_section(WEB_SECTION)
        renderer_labels = {
            name: label for name, (label, _) in RENDERERS.items() if name != "tavily" or web_settings.search == "tavily"
        }
        self.renderer_combo_box = create_combo_box(
            "Renderer", renderer_labels, web_settings.renderer, on_change=self._choose_renderer
        )
        fields: list[LayoutItem] = [
            create_field(
                "For pages that are blocked or need scripts",
                create_row(self.renderer_combo_box, STRETCH),
                RENDERERS[web_settings.renderer][1],
            )
        ]
        if web_settings.renderer == "chromium":
            browser_edit = create_line_edit(
                "Browser program", web_settings.browser, "Chromium, Chrome or Edge is found by itself"
            )
            browser_edit.editingFinished.connect(
                lambda: self.save_settings({("web", "browser"): browser_edit.text().strip() or None})
            )
            fields.append(create_field("Browser program", browser_edit))
        return fields

    async def _choose_service(self, service_name: str) -> None:
        # Clear `base_url`, or the new service's key would be sent to the previous service's address.
        changes: dict[tuple[str, ...], str | None] = {("web", "base_url"): None}
        changes["web", "search"] = service_name if service_name and SEARCH_SERVICES[service_name].base_url else None
        if self.settings.get_section(WEB_SECTION).renderer == "tavily":
            changes["web", "renderer"] = None
        if await self.save_settings(changes):
            self._render_page(service_name)
            self.service_combo_box.setFocus()

    async def _choose_renderer(self, renderer: str) -> None:
        if await self.save_settings({("web", "renderer"): renderer or None}):
            self._render_page(self.service_name)
            self.renderer_combo_box.setFocus()

    def _start_test(self, in_memory: bool = False) -> None:
        spawn_task(self._save_and_test(in_memory), self.test_button)  # cancelled if the page is redrawn or closed

    async def _save_and_test(self, in_memory: bool) -> None:
        self.test_button.setEnabled(False)
        self.in_memory_button.hide()
        self.status_label.show_message("Searching…", "muted")
        try:
            if await self._save_credential(self.credential_edit.text().strip(), in_memory):
                result = await self.toolbox.check_search()
                self.status_label.show_message(result.message, "good" if result.is_ok else "error")
            else:
                self.status_label.show_message("")
        except KeyringError as error:
            self.status_label.show_message(str(error), "error")
            self.in_memory_button.show()
        self.test_button.setEnabled(True)

    async def _save_credential(self, credential: str, in_memory: bool) -> bool:
        if not SEARCH_SERVICES[self.service_name].key_header:
            return await self.save_settings({("web", "search"): self.service_name, ("web", "base_url"): credential})
        secret_name = f"web/{self.service_name}"
        address = WebSecretKind().get_address(self.settings, self.service_name)
        if credential and in_memory:
            self.assistant.secret_store.store_in_memory(secret_name, credential, address)
        elif credential:
            await self.assistant.secret_store.set_secret(secret_name, credential, address)
        self.credential_edit.clear()
        return True
