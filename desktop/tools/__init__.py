"""Sayso's built-in tools. To add some, subclass `Toolbox` and list the class in `TOOLBOXES`."""

TOOLBOXES = (
    "desktop.tools.files.toolbox:FileToolbox",
    "desktop.tools.read_more.toolbox:ReadMoreToolbox",
    "desktop.tools.files.bulk.toolbox:BulkFileToolbox",
    "desktop.tools.files.output.toolbox:OutputToolbox",
    "desktop.tools.mail.toolbox:MailToolbox",
    "desktop.tools.search.toolbox:SearchToolbox",
    "desktop.tools.calendar.toolbox:CalendarToolbox",
    "desktop.tools.web.toolbox:WebToolbox",
    "desktop.tools.memory.toolbox:MemoryToolbox",
    "desktop.tools.scripts.toolbox:ComputeToolbox",
    "desktop.tools.extraction.toolbox:ExtractionToolbox",
    "desktop.tools.skills.toolbox:SkillToolbox",
    "desktop.tools.shell.toolbox:ShellToolbox",
    "desktop.tools.mcp.toolbox:McpToolbox",
    "desktop.tools.schedules.toolbox:ScheduleToolbox",
)
