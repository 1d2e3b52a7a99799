"""Double clicks and wheel events must not trigger unintended actions."""

from PySide6.QtCore import QEvent, QPoint, QPointF, Qt
from PySide6.QtGui import QMouseEvent, QWheelEvent
from PySide6.QtWidgets import QAbstractSpinBox, QApplication, QComboBox

from desktop.ui.pages.settings.general import GeneralPage
from desktop.ui.pages.settings.providers.page import ProvidersPage
from desktop.ui.widgets.controls import Button
from tests.support.mail_fixtures import mail as mail
from tests.support.model_steps import build_call
from tests.support.window_driver import open_page

LEFT_BUTTON = Qt.MouseButton.LeftButton
NO_MODIFIER = Qt.KeyboardModifier.NoModifier
EVENT_POSITION = QPointF(10, 10)


def send_double_click(widget):
    for event_type in (QEvent.Type.MouseButtonDblClick, QEvent.Type.MouseButtonRelease):
        QApplication.sendEvent(
            widget, QMouseEvent(event_type, EVENT_POSITION, EVENT_POSITION, LEFT_BUTTON, LEFT_BUTTON, NO_MODIFIER)
        )


def send_wheel_event(widget):
    """Scroll down over `widget`, and return whether it consumed the event instead of passing it to its parent."""
    event = QWheelEvent(
        EVENT_POSITION,
        EVENT_POSITION,
        QPoint(),
        QPoint(0, -120),
        Qt.MouseButton.NoButton,
        NO_MODIFIER,
        Qt.ScrollPhase.NoScrollPhase,
        False,
    )
    QApplication.sendEvent(widget, event)
    return event.isAccepted()


async def test_a_double_click_on_approve_does_not_skip_the_countdown(harness, mail, ui):
    mail.install_account(harness, send_delay=100)
    harness.server.enqueue_steps(build_call("send_mail", to=["ann@example.com"], subject="Hi", body="Hello."))
    await ui.send_message("Go")
    await ui.click("Approve")
    send_double_click(await ui.wait_for_widget("Do it now"))
    assert not ui.root.chat_pane.session.pending_approvals[0].response.done()


async def test_double_click_repeats_the_same_button_but_not_a_different_one():
    pressed_names = []
    for names in (("Next", "Next"), ("Delete a", "Delete b")):
        first_button, second_button = (
            Button(name, lambda name=name: pressed_names.append(name), "icon") for name in names
        )
        first_button.click()
        send_double_click(second_button)
    assert pressed_names == ["Next", "Next", "Delete a"]


async def test_scrolling_a_page_changes_no_setting(harness):
    harness.settings["providers"]["compatible"]["models"] = ["test-model", "other"]
    harness.configure_settings()
    for page_class in (ProvidersPage, GeneralPage):
        async with open_page(harness, page_class) as page:
            combo_boxes = page.root.findChildren(QComboBox)
            spin_boxes = page.root.findChildren(QAbstractSpinBox)
            initial_values = [box.currentText() for box in combo_boxes], [box.text() for box in spin_boxes]
            assert combo_boxes
            assert not any(map(send_wheel_event, combo_boxes + spin_boxes))
            assert ([box.currentText() for box in combo_boxes], [box.text() for box in spin_boxes]) == initial_values


async def test_scrolling_a_card_does_not_change_who_a_mail_is_from(harness, mail, ui):
    harness.configure_settings(
        mail={"home": mail.build_settings(), "work": mail.build_settings() | {"address": "work@example.org"}}
    )
    harness.server.enqueue_steps(
        build_call("send_mail", to=["ann@example.com"], subject="Hi", body="Hello.", account="home")
    )
    await ui.send_message("Write to ann@example.com")
    await ui.click("Edit")
    sender_combo_box = await ui.wait_for_widget("From")
    send_wheel_event(sender_combo_box)
    assert (sender_combo_box.count(), sender_combo_box.currentText()) == (2, "me@example.org")
