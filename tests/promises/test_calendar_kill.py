"""Promise 4 for calendars: a crash during a change repeats no write and no invitation, and undo still works."""

import subprocess

import pytest

from tests.support.app_harness import SAYSO_COMMAND, wait_until
from tests.support.calendar_servers import route_through_proxy
from tests.support.model_steps import build_call
from tests.support.promise_fixtures import undo_all


@pytest.mark.parametrize("is_scheduling", [False, pytest.param(True, marks=pytest.mark.full)])
async def test_kill_during_the_write_repeats_nothing(harness, mail, dav, is_scheduling):
    times = {"start": "2027-03-09T12:00", "end": "2027-03-09T13:00"}
    call = build_call("save_event", title="Plan", attendees=["ann@example.org"], **times)
    harness.server.default_step = lambda request: "Done." if request.results else call
    with route_through_proxy(harness, dav, is_scheduling=is_scheduling) as proxy:
        with subprocess.Popen(
            [*SAYSO_COMMAND, "run", "Invite Ann."], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
        ) as process:
            proxy.on_write = process.kill
            process.communicate(b"y\n")
        proxy.on_write = lambda: None
        await wait_until(dav.take_snapshot)
        harness._session = harness.assistant.open_session(harness.assistant.chats.list_chats()[0].id)
        turn = await harness.run_turn(None)
        assert [result.status for result in turn.results] == ["interrupted"]
        assert ([method for method, _, _ in proxy.requests].count("PUT"), mail.sent) == (1, [])
        conflicts = await undo_all(harness)
    assert len(conflicts) == len(dav.take_snapshot()) == int(is_scheduling)
