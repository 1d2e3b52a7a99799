from desktop.agent.messages import UserMessage


async def test_a_session_stays_in_memory_until_its_last_release(harness):
    assistant = harness.assistant
    session = assistant.open_session()
    assistant.retain_session(session)
    assistant.retain_session(session)
    assistant.release_session(session)
    assert session.id in assistant.sessions
    assistant.release_session(session)
    assert session.id not in assistant.sessions


async def test_a_listener_does_not_retain_a_session(harness):
    assistant = harness.assistant
    session = assistant.open_session()
    session.listeners.append(lambda event: None)
    assistant.retain_session(session)
    assistant.release_session(session)
    assert session.id not in assistant.sessions


async def test_a_running_session_stays_in_memory_after_its_last_release(harness):
    assistant = harness.assistant
    session = assistant.open_session()
    assistant.retain_session(session)
    session.send_message(UserMessage("Hello"))
    assistant.release_session(session)
    assert session.id in assistant.sessions
    session.stop_turn()
    await session.wait_until_finished()
