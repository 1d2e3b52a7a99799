"""Times a week's view of a large calendar on Radicale: python -m benchmarks.calendar_week [EVENT_COUNT]

The baseline is the server's own time-range query for the same week.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from desktop.agent.tool import Context
from desktop.application.assistant import Assistant
from desktop.tools.calendar.toolbox import CalendarToolbox
from tests.support.calendar_fixtures import PASSWORD, DavServer, build_calendar, build_event

SERIES_INTERVAL = 200  # one in this many events repeats weekly, with no end
CALENDAR_SPAN = timedelta(days=3650)


def measure_milliseconds(operation: Callable[[], object], repeat_count: int = 1) -> float:
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        operation()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations) * 1000


def write_events(directory: Path, event_count: int, first_start: datetime) -> None:
    for index in range(event_count):
        start = first_start + CALENDAR_SPAN * index / event_count
        times = (f"{value:%Y%m%dT%H%M00Z}" for value in (start, start + timedelta(hours=1)))
        rules = [] if index % SERIES_INTERVAL else ["RRULE:FREQ=WEEKLY"]
        text = build_calendar(build_event(f"event{index}", f"Event {index}", *times, *rules))
        (directory / f"event{index}.ics").write_bytes(text.encode())


async def run_benchmark(event_count: int, home: Path) -> None:
    now = datetime.now(UTC)
    week_end = now + timedelta(days=7)
    with DavServer() as server:
        account = server.create_account()
        directory = server.directory / "data" / "collection-root" / account.username / "Personal"
        write_events(directory, event_count, now - CALENDAR_SPAN * 0.9)
        (home / "settings.toml").write_text(f'[calendar.home]\nurl = "{server.url}"\nusername = "{account.username}"')
        assistant = Assistant()
        assistant.settings.load_settings()
        assistant.secret_store.store_in_memory("calendar/home", PASSWORD)
        toolbox = await assistant.get_toolbox(CalendarToolbox)
        query = (
            '<calendar-query xmlns="urn:ietf:params:xml:ns:caldav"><prop xmlns="DAV:"><getetag/></prop><filter>'
            '<comp-filter name="VCALENDAR"><comp-filter name="VEVENT">'
            f'<time-range start="{now:%Y%m%dT%H%M%SZ}" end="{week_end:%Y%m%dT%H%M%SZ}"/>'
            "</comp-filter></comp-filter></filter></calendar-query>"
        )
        query_server = partial(account.send_request, "REPORT", f"{account.calendar_home}Personal/", query, Depth="1")
        query_server()  # fills the server's own cache
        view_week = partial(toolbox.list_events(Context(), now.isoformat(), week_end.isoformat()).run, Context())
        print(f"{event_count:,} events; first sync: {measure_milliseconds(view_week):,.0f} ms")
        sayso_milliseconds = measure_milliseconds(view_week, 5)
        server_milliseconds = measure_milliseconds(query_server)
        print(f"week's view ({getattr(view_week(), 'summary', '')}): {sayso_milliseconds:,.0f} ms")
        print(f"the server's query: {server_milliseconds:,.0f} ms ({server_milliseconds / sayso_milliseconds:.0f}x)")
        await assistant.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home_directory:
        os.environ["SAYSO_HOME"] = home_directory
        asyncio.run(run_benchmark(int(sys.argv[1]) if sys.argv[1:] else 20_000, Path(home_directory)))
