"""Checking the trigger of a schedule, whichever kind it is. These functions block."""

from dataclasses import replace

from desktop.agent.execution.prepared_call import format_exception
from desktop.agent.tool import ToolError
from desktop.tools.mail.toolbox import MailToolbox
from desktop.tools.schedules.store import Schedule, ScheduleDefinition
from desktop.tools.schedules.triggers.state import TriggerCheck
from desktop.tools.schedules.triggers.store import TriggerStore
from desktop.tools.toolbox import Kit
lazy from desktop.tools.mail.service import MailService
lazy from desktop.tools.schedules.triggers.files import check_files, list_recent_files
lazy from desktop.tools.schedules.triggers.mail import check_mail, list_recent_mail

_MAIL_ACTION_KINDS = ("mailbox", "draft", "sent")


def check_trigger(
    kit: Kit, store: TriggerStore, schedule: Schedule, *, is_baseline: bool = False
) -> TriggerCheck | None:
    """Return the new items of `schedule` without storing anything, or None if it has been deleted."""
    if not (state := store.get_state(schedule.id)):
        return None
    definition = schedule.definition
    actions = [action for run in store.list_runs(schedule.id, 1) for action in kit.journal.list_actions(run.chat_id)]
    own_steps = [
        kit.journal.get_steps(action.id)
        for action in actions
        if action.id > state.last_action_id
        and action.kind in (_MAIL_ACTION_KINDS if definition.on_mail else ("files",))
    ]
    seen_keys = store.load_seen_keys(schedule.id)
    try:
        if definition.on_mail:
            check = check_mail(_get_mail_service(kit), definition, state, seen_keys, own_steps, is_baseline=is_baseline)
        else:
            check = check_files(kit.paths, definition, state, seen_keys, own_steps)
    except (ToolError, OSError) as error:
        return TriggerCheck(state, state, error_message=format_exception(error))
    last_action_id = max([state.last_action_id, *(action.id for action in actions)])
    return replace(check, state=replace(check.state, last_action_id=last_action_id))


def list_recent_items(kit: Kit, definition: ScheduleDefinition, count: int) -> list[str]:
    """Return up to `count` of the existing items that match the trigger of `definition`, newest first."""
    if definition.on_mail:
        return list_recent_mail(_get_mail_service(kit), definition, count)
    return list_recent_files(kit.paths, definition, count) if definition.watched_directory else []


def _get_mail_service(kit: Kit) -> MailService:
    return kit.find_toolboxes(MailToolbox)[0].service
