import asyncio

import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QSystemTrayIcon
from shiboken6 import delete

from desktop.ui.platform.single_instance import SingleInstanceGuard
from desktop.ui.widgets.theme import theme
from desktop.ui.windows.lifecycle import ApplicationController
from tests.support.app_harness import wait_until
from tests.support.model_steps import ScriptedReply, build_call
from tests.support.window_driver import WindowDriver, open_window


@pytest.fixture
async def controller(harness, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    theme.apply_theme("light", 1)
    controller = ApplicationController(harness.assistant, SingleInstanceGuard(harness.assistant.data_directory))
    controller.main_task = asyncio.ensure_future(controller.run_until_quit("show"))
    await wait_until(lambda: controller.tray)
    yield controller
    controller.quit_event.set()
    await controller.main_task
    for qt_object in filter(
        None, (controller.quick_ask_window, controller.main_window, controller.tray, controller.instance_guard)
    ):
        delete(qt_object)


async def test_closing_the_window_quits_without_a_tray(controller):
    controller.main_window.close()
    assert await wait_until(controller.quit_event.is_set)


async def test_a_notification_opens_the_card_and_does_not_approve_it(harness, controller, monkeypatch):
    notifications = []
    monkeypatch.setattr(QSystemTrayIcon, "isVisible", lambda icon: True)
    monkeypatch.setattr(QSystemTrayIcon, "showMessage", lambda icon, *arguments: notifications.append(arguments))
    harness.server.enqueue_steps(build_call("write_file", path="<b>.txt", content="a"))
    ui = WindowDriver(controller.main_window)
    await ui.send_message("Write it")
    await ui.click("New chat")
    assert await wait_until(lambda: notifications) == [("Write it", "Needs your approval: Create ~/Documents/‹b›.txt")]
    controller.tray.icon.messageClicked.emit()
    await ui.wait_for_widget("Approve")
    assert not list(harness.documents.iterdir())


@pytest.mark.platforms("linux")
async def test_dbus_notification_stays_open_until_clicked_or_the_turn_stops(harness, controller, keyring):
    # jeepney is installed only on Linux.
    from jeepney import DBusAddress, MatchRule, message_bus, new_method_return, new_signal
    from jeepney.io.asyncio import Proxy, open_dbus_router

    bus_name = "org.freedesktop.Notifications"
    async with open_dbus_router() as service:
        await Proxy(message_bus, service).RequestName(bus_name)
        with service.filter(MatchRule(type="method_call", interface=bus_name), bufsize=10) as calls:
            ui = WindowDriver(controller.main_window)

            async def trigger_notification(notification_id):
                harness.server.enqueue_steps(build_call("write_file", path=f"{notification_id}.txt", content="a"))
                await ui.send_message("Write it")
                await ui.click("New chat")
                notify_call = await calls.get()
                assert notify_call.body[3:5] == (
                    "Write it",
                    f"Needs your approval: Create ~/Documents/{notification_id}.txt",
                )
                await service.send(new_method_return(notify_call, "u", (notification_id,)))

            await trigger_notification(1)
            await trigger_notification(2)
            sender = DBusAddress("/org/freedesktop/Notifications", interface=bus_name)
            await service.send(new_signal(sender, "ActionInvoked", "us", (1, "default")))
            await ui.wait_for_text("Create ~/Documents/1.txt")
            assert (await calls.get()).body == (1,)
            assert not list(harness.documents.iterdir())
            for session in harness.assistant.sessions.values():
                session.stop_turn()
            assert (await calls.get()).body == (2,)


async def test_quick_ask_chat_and_draft_move_to_the_main_window(harness, controller):
    harness.server.enqueue_steps("Lisbon.")
    controller.handle_activation("ask")
    quick_ask = WindowDriver(controller.quick_ask_window)
    await quick_ask.send_message("Capital of Portugal?")
    await quick_ask.wait_for_text("Lisbon.")
    await quick_ask.set_text("Message", "And Spain?")
    await quick_ask.click("Open in the main window")
    await WindowDriver(controller.main_window).wait_for_text("Lisbon.")
    assert controller.main_window.chat_pane.composer.message.text == "And Spain?"
    assert not controller.quick_ask_window.isVisible()
    assert not controller.quit_event.is_set()


async def test_quitting_saves_instructions_that_were_just_typed(harness, controller):
    controller.main_window.open_page("General")
    await WindowDriver(controller.main_window).set_text("Standing instructions", "Be brief.")
    controller.quit_event.set()
    await controller.main_task
    assert "Be brief." in harness.settings_path.read_text()


async def test_window_size_is_restored(harness):
    async with open_window(harness) as ui:
        ui.root.resize(640, 500)
    async with open_window(harness) as ui:
        assert (ui.root.width(), ui.root.height()) == (640, 500)


async def test_quitting_mid_reply_keeps_a_queued_message_once_and_offers_to_continue(harness, controller):
    harness.server.enqueue_steps(ScriptedReply("So far, and no further than this.", pause_at_event=2), "The rest.")
    ui = WindowDriver(controller.main_window)
    chat_id = controller.main_window.chat_pane.session.id
    await ui.send_message("Go")
    await ui.wait_for_text("So far")
    await ui.send_message("Queued words")
    await ui.set_text("Message", "Unsent words")
    controller.quit_event.set()
    await controller.main_task
    await harness.close()
    async with open_window(harness) as ui:
        ui.root.open_chat(chat_id)
        assert (await ui.wait_for_widget("Message")).toPlainText() == "Unsent words"
        await ui.click("Continue")
        await ui.wait_for_text("The rest.")
    request_text = harness.server.requests[-1].text
    assert request_text.count("Queued words") == 1
    assert "pressed Stop" not in request_text


async def test_approval_shortcut_works_in_the_quick_ask_window(harness, controller):
    harness.server.enqueue_steps(build_call("write_file", path="a.txt", content="a"))
    controller.handle_activation("ask")
    ui = WindowDriver(controller.quick_ask_window)
    await ui.send_message("Write it")
    await ui.wait_for_widget("Approve")
    await wait_until(controller.quick_ask_window.isActiveWindow)
    QTest.keyClick(await ui.wait_for_widget("Message"), Qt.Key.Key_J, Qt.KeyboardModifier.ControlModifier)
    assert controller.quick_ask_window.focusWidget().accessibleName() == "Approval: Create ~/Documents/a.txt"
