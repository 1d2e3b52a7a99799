"""Linux desktop notifications over D-Bus. Qt's notifications require a system tray, which GNOME lacks."""

import asyncio
from contextlib import suppress

from jeepney import DBusAddress, DBusErrorResponse, HeaderFields, MatchRule, message_bus, new_method_call
from jeepney.io.asyncio import DBusRouter, Proxy, open_dbus_router
from jeepney.io.common import RouterClosed
from jeepney.wrappers import unwrap_msg

from desktop import get_resource_path

BUS_NAME = "org.freedesktop.Notifications"
SERVICE_ADDRESS = DBusAddress("/org/freedesktop/Notifications", BUS_NAME, BUS_NAME)
TIMEOUT_SECONDS = 5


class NoNotificationServiceError(Exception):
    """There is no session bus, or no notification service on it."""


async def show_notification(title: str, text: str) -> bool:
    """Show a notification, wait until it closes, and return whether it was clicked. Cancellation closes it."""
    try:
        async with open_dbus_router() as router:
            rule = MatchRule(type="signal", interface=BUS_NAME)
            await Proxy(message_bus, router).AddMatch(rule)
            with router.filter(rule, bufsize=100) as signals:
                notification_id = await asyncio.wait_for(_send_notification(router, title, text), TIMEOUT_SECONDS)
                try:
                    while True:
                        signal = await signals.get()
                        # Ignore other signals, such as the ActivationToken that some services send first.
                        member = signal.header.fields[HeaderFields.member]
                        if member in ("ActionInvoked", "NotificationClosed") and signal.body[0] == notification_id:
                            return bool(member == "ActionInvoked")
                finally:
                    with suppress(OSError):
                        await router.send(
                            new_method_call(SERVICE_ADDRESS, "CloseNotification", "u", (notification_id,))
                        )
    except (KeyError, OSError, EOFError, RuntimeError, ValueError, DBusErrorResponse, RouterClosed) as error:
        raise NoNotificationServiceError from error


async def _send_notification(router: DBusRouter, title: str, text: str) -> int:
    hints = {"desktop-entry": ("s", "sayso")}
    arguments = ("Sayso", 0, str(get_resource_path("sayso.svg")), title, text, ["default", "Open"], hints, -1)
    (notification_id,) = unwrap_msg(
        await router.send_and_get_reply(new_method_call(SERVICE_ADDRESS, "Notify", "susssasa{sv}i", arguments))
    )
    return int(notification_id)
