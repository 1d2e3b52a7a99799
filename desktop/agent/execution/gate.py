"""The only path from a model's tool call to its effect.

The gate prepares a plan, applies the policy, requests approval if needed, records the decision, checks the plan's
preconditions and runs it. Every call ends with exactly one `ToolResult`, also when it fails.
"""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol

from desktop.agent.approval import policy
from desktop.agent.approval.policy import Effect, Grant
from desktop.agent.approval.requests import (
    ApprovalHandler,
    ApprovalRequest,
    ApprovalResponse,
    ApprovalScope,
    deny_all,
    describe_denial,
)
from desktop.agent.events import ProgressUpdated
from desktop.agent.execution.prepared_call import (
    READ_MORE_TOOL_NAME,
    PreparedCall,
    build_error_result,
    format_exception,
    truncate_result,
)
from desktop.agent.history import History
from desktop.agent.messages import ApprovalDecision, ApprovalEdit, ResultStatus, ToolCall, ToolResult
from desktop.agent.tool import (
    MAX_RESULT_CHARACTERS,
    Context,
    DeniedError,
    DependencyPendingError,
    Plan,
    Tool,
    ToolError,
    ToolOutput,
)
from desktop.common.threads import call_async


class GrantSource(Protocol):
    """The storage for standing grants."""

    def list_grants(self) -> Sequence[Grant]: ...
    def add_grants(self, grants: Sequence[Grant], scope: ApprovalScope) -> None: ...


class ToolConfig(Protocol):
    """The part of a step's configuration that the gate reads."""

    @property
    def tools(self) -> Mapping[str, Tool]: ...
    @property
    def result_limit(self) -> int: ...


@dataclass
class Gate:
    """Runs tool calls and appends their results to `history`. Without `grants`, no standing grant is offered."""

    history: History
    tools: Mapping[str, Tool]
    request_approval: ApprovalHandler = deny_all
    grants: GrantSource | None = None
    max_result_characters: int = MAX_RESULT_CHARACTERS

    async def run(self, calls: Sequence[ToolCall], config: ToolConfig | None = None) -> None:
        """Give each of `calls` exactly one result, using the tools of `config` if it is given."""
        gate = replace(self, tools=config.tools, max_result_characters=config.result_limit) if config else self
        await gate._run_calls(calls)

    async def _run_calls(self, calls: Sequence[ToolCall]) -> None:
        queue = deque(calls)
        while queue:
            is_read_only = self._is_read_only(queue[0])
            batch = await self._prepare_batch(queue, is_read_only)
            permitted = await self._request_approval(batch, queue)
            if await self._check_preconditions(permitted):
                # Read-only calls run concurrently. Other calls run one at a time.
                groups = [permitted] if is_read_only else [[prepared] for prepared in permitted]
                for group in groups:
                    await self._execute_calls(group)
                    await self.history.flush()
            for prepared in permitted:
                if prepared.final_denial:
                    self.history.resolve_pending_calls("skipped", prepared.final_denial)
                    return

    async def _run_follow_up(self, parent: PreparedCall, plan: Plan) -> ToolOutput:
        """Implement `Context.request_approval`: take `plan` through the same steps as the running `parent`."""
        prepared = PreparedCall(
            parent.call_ids,
            replace(parent.context, skipped_rows=frozenset()),
            plan,
            is_private=parent.is_private,
            parent=parent,
        )
        response, _, denied = await self._decide([prepared])
        if denied:
            parent.remarks.append(describe_denial(response))
            parent.final_denial = describe_denial(response) if response.denies_remaining_calls else ""
            raise DeniedError("This step was not approved, so it was not done.")
        await self._check_plans([prepared])
        parent.remarks += prepared.describe_unticked_rows()
        task = prepared.start_task()
        try:
            outcome = await asyncio.shield(task)
        except asyncio.CancelledError:
            prepared.stop_task(task)
            outcome = await task  # a side effect on a thread reports its progress; other work is cancelled
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    # Preparing

    def _is_read_only(self, call: ToolCall) -> bool:
        return call.name in self.tools and self.tools[call.name].reads

    async def _prepare_batch(self, queue: deque[ToolCall], is_read_only: bool) -> list[PreparedCall]:
        """Pop and prepare the calls that can share an approval request: adjacent reads or independent writes."""
        batch: list[PreparedCall] = []
        while queue and self._is_read_only(queue[0]) == is_read_only:
            call = queue[0]
            try:
                prepared = await self._prepare_call(call, () if is_read_only else batch)
            except Exception as error:
                if isinstance(error, DependencyPendingError) and batch:
                    break  # the call stays queued, and starts the next batch
                self._record_preparation_error(call, error)
            else:
                _add_to_batch(batch, prepared)
            queue.popleft()
            if batch and batch[-1].plan.stages_changes:
                break
        return batch

    def _record_preparation_error(self, call: ToolCall, error: Exception) -> None:
        is_private = call.name in self.tools and self.tools[call.name].is_private
        result = build_error_result(call.id, error, is_private)
        self.history.add(truncate_result(result, self.max_result_characters, READ_MORE_TOOL_NAME in self.tools))

    async def _prepare_call(self, call: ToolCall, earlier_calls: Sequence[PreparedCall]) -> PreparedCall:
        if call.name not in self.tools:
            raise ToolError(f"There is no tool named {call.name!r}. The tools are: {', '.join(self.tools)}.")
        if call.arguments is None:
            raise ToolError("The arguments were not one valid JSON object, so nothing ran. Make the call again.")
        tool = self.tools[call.name]
        event_loop = asyncio.get_running_loop()

        def report_progress(status: str = "", output: str = "") -> None:
            with suppress(RuntimeError):  # a worker thread may outlive the event loop
                event_loop.call_soon_threadsafe(self.history.emit, ProgressUpdated(call.id, status, output))

        context = Context(
            history=self.history.get_view(),
            call_id=call.id,
            max_result_characters=self.max_result_characters,
            pending_plans=tuple(earlier.plan for earlier in earlier_calls),
            progress=report_progress,
            ask_user=self.request_approval,
            is_allowed=self._is_allowed,
            tools=self.tools,
        )
        try:
            plan = await tool.prepare(context, call.arguments)
        except asyncio.CancelledError:
            context.stopped.set()
            raise
        prepared = PreparedCall([call.id], context, plan, is_private=tool.is_private)
        prepared.context = replace(context, request_approval=partial(self._run_follow_up, prepared))
        # Apply the edits that the user made before a restart.
        for message in self.history.get_messages_since_reply():
            if isinstance(message, ApprovalEdit) and message.call_id == call.id:
                await prepared.revise_plan(message.values)
        return prepared

    # Deciding

    def _get_effects_needing_approval(self, batch: Sequence[PreparedCall]) -> list[list[Effect]]:
        """Return, for each call in `batch`, the effects that the policy does not allow without approval."""
        if not any(prepared.plan.effects for prepared in batch):
            return [[] for _ in batch]
        grants = self.grants.list_grants() if self.grants else ()
        # Computing the taint state scans the whole history, and only effects that leave the machine need it.
        leaves_machine = any(effect.kind.leaves_machine for prepared in batch for effect in prepared.plan.effects)
        taint_state = self.history.get_taint_state() if leaves_machine else policy.TaintState(has_private_data=True)
        return [policy.get_effects_needing_approval(prepared.plan.effects, grants, taint_state) for prepared in batch]

    def _is_allowed(self, effect: Effect) -> bool:
        """Implement `Context.is_allowed`. The caller may hold private data that the history does not show yet."""
        grants = self.grants.list_grants() if self.grants else ()
        return not policy.get_effects_needing_approval([effect], grants, policy.TaintState(has_private_data=True))

    def _get_calls_needing_approval(self, batch: Sequence[PreparedCall]) -> list[PreparedCall]:
        return [
            prepared
            for prepared, effects in zip(batch, self._get_effects_needing_approval(batch), strict=True)
            if effects or prepared.is_revised
        ]

    async def _request_approval(self, batch: list[PreparedCall], queue: deque[ToolCall]) -> list[PreparedCall]:
        """Return the calls in `batch` that may run, and record a result for each of the others."""
        response, permitted, denied = await self._decide(batch)
        status: ResultStatus = "skipped" if response.denies_remaining_calls else "denied"
        for prepared in batch:
            if prepared in denied:
                for call_id in prepared.call_ids:
                    self.history.add(ToolResult(call_id, describe_denial(response), status, origin="sayso"))
            elif prepared not in permitted:
                self._record_results(
                    prepared, ToolError("Nothing was done: the user revoked the permission. Make the call again.")
                )
        if response.denies_remaining_calls:
            self.history.resolve_pending_calls(status, describe_denial(response))
            queue.clear()
        return permitted

    async def _decide(
        self, batch: list[PreparedCall]
    ) -> tuple[ApprovalResponse, list[PreparedCall], list[PreparedCall]]:
        """Request approval where needed and record it. Return the response, the permitted calls and the denied ones."""
        requested = self._get_calls_needing_approval(batch)
        response = await self._prompt_until_decided(requested) if requested else ApprovalResponse("approve")
        if response.denies_remaining_calls:
            requested = batch
        approved = [prepared for index, prepared in enumerate(requested) if _is_item_approved(response, index)]
        denied = [prepared for prepared in requested if prepared not in approved]
        allowed = [prepared for prepared in batch if prepared not in requested]  # by the policy, without asking
        for prepared in batch:
            prepared.has_waited_for_approval = bool(requested)
        if requested:  # the user may have revoked a grant while the request was pending
            revoked = self._get_calls_needing_approval(allowed)
            allowed = [prepared for prepared in allowed if prepared not in revoked]
        for index, rows in response.skipped_rows.items():
            requested[index].skip_rows(rows)

        self._record_decision(approved, "approved")
        self._record_decision(denied, "skipped" if response.denies_remaining_calls else "denied")
        self._record_decision([prepared for prepared in allowed if prepared.has_side_effects], "allowed")
        await self.history.flush()  # nothing runs until its decision is stored, so that a crash cannot repeat it
        permitted = [prepared for prepared in batch if prepared in approved or prepared in allowed]
        return response, permitted, denied

    def _record_decision(
        self, batch: list[PreparedCall], outcome: Literal["approved", "allowed", "denied", "skipped"]
    ) -> None:
        if batch:
            is_preliminary = outcome == "approved" and all(prepared.is_preliminary for prepared in batch)
            items = tuple(prepared.approval_item for prepared in batch)
            self.history.add(ApprovalDecision(items, outcome, is_preliminary))

    async def _prompt_until_decided(self, batch: list[PreparedCall]) -> ApprovalResponse:
        """Return the final response for `batch`. The request is repeated after an edit or a cancelled countdown."""
        error_message = None
        while True:
            effects_by_item = self._get_effects_needing_approval(batch)
            all_effects = [effect for effects in effects_by_item for effect in effects]
            scopes, grants = policy.get_grant_options(all_effects if self.grants else [])
            request = ApprovalRequest(
                items=tuple(prepared.approval_item for prepared in batch),
                fields=tuple(prepared.plan.fields for prepared in batch),
                scopes=scopes,
                grant_description=", ".join(grant.label for grant in grants),
                is_undoable=all(prepared.is_undoable for prepared in batch),
                error_message=error_message or "",
            )
            response = await self.request_approval(request)
            if response.action == "edit":
                error_message = await self._apply_edit(batch[response.edited_item_index], dict(response.values))
                continue
            error_message = None
            approved_indexes = [index for index in range(len(batch)) if _is_item_approved(response, index)]
            if cancellation := await self._run_countdown([batch[index] for index in approved_indexes]):
                if cancellation.denies_remaining_calls:
                    return cancellation
                continue
            scope = response.scope if response.scope in scopes else scopes[0]
            if self.grants and scope != "once":
                approved_effects = [effect for index in approved_indexes for effect in effects_by_item[index]]
                _, approved_grants = policy.get_grant_options(approved_effects)
                self.grants.add_grants(approved_grants, scope)
            return response

    async def _apply_edit(self, prepared: PreparedCall, values: dict[str, str]) -> str | None:
        """Revise the plan with `values`. Return the error message if the tool rejects them, or else None."""
        changed_values = prepared.get_changed_values(values)
        try:
            await prepared.revise_plan(changed_values)
        except Exception as error:
            return format_exception(error)
        self.history.add(ApprovalEdit(prepared.call_ids[-1], changed_values))
        return None

    async def _run_countdown(self, batch: list[PreparedCall]) -> ApprovalResponse | None:
        """Wait for the longest `delay_seconds` in `batch`. Return the response if the user cancels, or else None.

        No decision is recorded yet, so quitting during the countdown also cancels the approval.
        """
        if delay_seconds := max((prepared.plan.delay_seconds for prepared in batch), default=0):
            with suppress(TimeoutError):
                async with asyncio.timeout(delay_seconds):
                    response = await self.request_approval(
                        ApprovalRequest(
                            tuple(prepared.approval_item for prepared in batch), countdown_seconds=delay_seconds
                        )
                    )
                    return None if response.action == "approve" else response
        return None

    # Running

    async def _check_preconditions(self, batch: list[PreparedCall]) -> bool:
        """Return whether every plan still matches its preview. If one does not, fail all calls in `batch`."""
        try:
            await self._check_plans(batch)
        except ToolError as error:
            for prepared in batch:
                self._record_results(prepared, error)
            return False
        return True

    async def _check_plans(self, batch: list[PreparedCall]) -> None:
        try:
            for prepared in batch:
                if prepared.plan.check and (prepared.has_waited_for_approval or prepared.has_side_effects):
                    await call_async(prepared.plan.check)
        except Exception as error:
            raise ToolError(f"Nothing was done. {format_exception(error)}") from error

    async def _execute_calls(self, batch: list[PreparedCall]) -> None:
        await asyncio.sleep(0)  # deliver a pending cancellation before any call starts
        running = deque((prepared, prepared.start_task()) for prepared in batch)
        try:
            while running:
                prepared, task = running[0]
                outcome = await asyncio.shield(task)
                running.popleft()
                self._record_results(prepared, outcome)
        finally:
            for prepared, task in running:
                prepared.stop_task(task)
            for prepared, task in running:
                await asyncio.wait([task])
                if not task.cancelled():
                    self._record_results(prepared, task.result())

    def _record_results(self, prepared: PreparedCall, outcome: ToolOutput | Exception) -> None:
        for result in prepared.build_results(outcome, READ_MORE_TOOL_NAME in self.tools):
            is_set_aside = prepared.final_denial and result.status == "denied"
            self.history.add(replace(result, status="skipped") if is_set_aside else result)


def _add_to_batch(batch: list[PreparedCall], prepared: PreparedCall) -> None:
    """Append `prepared`, or merge it with the earlier call whose plan it replaces."""
    for index, earlier in enumerate(batch):
        if earlier.plan is prepared.plan.replaced_plan:
            prepared.call_ids = [*earlier.call_ids, *prepared.call_ids]
            batch[index] = prepared
            return
    batch.append(prepared)


def _is_item_approved(response: ApprovalResponse, index: int) -> bool:
    return response.action == "approve" and index not in response.skipped_items
