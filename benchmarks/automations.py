"""Benchmark of waiting automations: their CPU time compared with an idle scheduler, and the delay after a new mail."""

import argparse
import asyncio
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.mail import mail_fixtures
from desktop.application.assistant import Assistant
from desktop.application.scheduler import run_scheduler_loop
from desktop.common.threads import run_in_thread
from desktop.tools.schedules import form
from desktop.tools.schedules.toolbox import ScheduleToolbox

WARM_UP_SECONDS = 6


async def measure_cpu_percent(seconds: float) -> float:
    start_cpu_seconds = time.process_time()
    await asyncio.sleep(seconds)
    return 100 * (time.process_time() - start_cpu_seconds) / seconds


async def run_benchmark(mailbox: Any, directory: Path, automation_count: int, seconds: float) -> None:
    assistant = Assistant()
    assistant.settings.update_settings({("mail", "home"): mailbox.build_settings(), ("folders",): [str(directory)]})
    assistant.secret_store.store_in_memory("mail/home", mail_fixtures.PASSWORD)
    toolbox = await assistant.get_toolbox(ScheduleToolbox)
    task = asyncio.ensure_future(run_scheduler_loop(assistant))
    await asyncio.sleep(1)
    baseline_percent = await measure_cpu_percent(seconds / 4)
    for index in range(automation_count):
        (directory / str(index)).mkdir()
        trigger = {"on_file": f"{index}/*.pdf"} if index % 2 else {"on_mail": f"subject:topic{index}x"}
        values = {"name": str(index), "script": 'write_file("done.txt", "x")', "read": "", "write": str(directory)}
        await run_in_thread(toolbox.save_schedule, form.parse_form_values(toolbox.kit, values | trigger))
    await asyncio.sleep(WARM_UP_SECONDS)
    percent = await measure_cpu_percent(seconds)
    print(f"CPU: {baseline_percent:.2f}% of a core with no automation, {percent:.2f}% with {automation_count}")
    mailbox.add_messages(mail_fixtures.build_mail("topic0x"))
    start_time = time.perf_counter()
    while not (directory / "done.txt").exists():
        await asyncio.sleep(0.02)
    print(f"From a new mail to the script's change: {time.perf_counter() - start_time:.2f} s")
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    await assistant.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--automations", type=int, default=20, help="half watch mail, and half watch folders")
    parser.add_argument("--seconds", type=float, default=60, help="60 includes one periodic check")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as home,
        tempfile.TemporaryDirectory() as directory,
        mail_fixtures.MailServer() as server,
    ):
        os.environ["SAYSO_HOME"] = home
        asyncio.run(run_benchmark(server.create_mailbox(), Path(directory), arguments.automations, arguments.seconds))


if __name__ == "__main__":
    main()
