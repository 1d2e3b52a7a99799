"""The names of all pages. A page's module is imported when the page is first opened."""

# Page name -> (icon name, "module:class").
SETTINGS_PAGES = {
    "Providers": ("spark", "desktop.ui.pages.settings.providers.page:ProvidersPage"),
    "General": ("sliders", "desktop.ui.pages.settings.general:GeneralPage"),
    "Mail": ("mail", "desktop.ui.pages.settings.tools.mail:MailPage"),
    "Calendar": ("calendar", "desktop.ui.pages.settings.tools.calendar:CalendarPage"),
    "Web": ("globe", "desktop.ui.pages.settings.tools.web:WebPage"),
    "Search": ("search", "desktop.ui.pages.settings.tools.search:SearchPage"),
    "Scans": ("file", "desktop.ui.pages.settings.tools.scans:ScansPage"),
    "Memory": ("note", "desktop.ui.pages.settings.tools.memory:MemoryPage"),
    "Skills": ("file", "desktop.ui.pages.settings.tools.skills:SkillsPage"),
    "Shell": ("terminal", "desktop.ui.pages.settings.tools.shell:ShellPage"),
    "Schedules": ("clock", "desktop.ui.pages.settings.tools.schedules:SchedulesPage"),
    "Spending": ("coin", "desktop.ui.pages.settings.spending:SpendingPage"),
    "Permissions": ("shield", "desktop.ui.pages.settings.permissions:PermissionsPage"),
    "Shortcuts": ("keyboard", "desktop.ui.pages.settings.shortcuts:ShortcutsPage"),
    "Doctor": ("pulse", "desktop.ui.pages.settings.diagnostics:DoctorPage"),
    "Help": ("info", "desktop.ui.pages.settings.help:HelpPage"),
    "About": ("spark", "desktop.ui.pages.settings.help:AboutPage"),
}

# These pages are shown without the settings navigation list.
FULL_WIDTH_PAGES = {
    "Activity": ("clock", "desktop.ui.pages.activity:ActivityPage"),
    "Projects": ("folder", "desktop.ui.pages.projects:ProjectsPage"),
    "Connections": ("plug", "desktop.ui.pages.connections.page:ConnectionsPage"),
    "Waiting": ("bell", "desktop.ui.pages.pending_approvals:PendingApprovalsPage"),
    "Bin": ("trash", "desktop.ui.pages.deleted_chats:TrashPage"),
    "Welcome": ("spark", "desktop.ui.pages.welcome:WelcomePage"),
}
