"""The state, cached lists and pending calls of one configured MCP server, which persist across its sessions."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar

import mcp_types as types
from mcp import Client, MCPError
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import SessionNotFoundError, UrlElicitationRequiredError

from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.approval.requests import ApprovalItem, ApprovalRequest
from desktop.agent.tool import Context, ToolError
from desktop.tools.mcp import elicitation
from desktop.tools.mcp.configuration.server_config import compute_fingerprint
from desktop.tools.mcp.listing import ServerTool
from desktop.tools.mcp.pending_call import CallFinishedError, PendingCall
from desktop.tools.mcp.session import ConnectionState, McpSession, SignInRequiredError
from desktop.tools.mcp.settings import McpServerSettings
from desktop.tools.mcp.transport.output_log import ServerLog
from desktop.tools.mcp.transport.process import UserEnvironment
from desktop.tools.mcp.transport.remote import OAuthTokenStore
from desktop.tools.toolbox import Kit

STARTUP_WAIT_SECONDS = 15  # how long a turn waits for a server to start
SLOW_STARTUP_WAIT_SECONDS = 3  # the shorter wait that applies if the previous startup was slow
_OUTCOME_UNKNOWN_MESSAGE = "It may or may not have taken effect: check before repeating it."

_current_call: ContextVar[PendingCall | None] = ContextVar("call", default=None)


class McpConnection:
    """Starts one server on demand, sends requests to it, and restarts it after a failure."""

    def __init__(
        self,
        name: str,
        config: McpServerSettings,
        kit: Kit,
        environment: UserEnvironment,
        on_change: Callable[[], None],
    ) -> None:
        self.name = name
        self.config = config
        self.kit = kit
        self.environment = environment
        self.on_change = on_change
        self.fingerprint = compute_fingerprint(config)
        self.state: ConnectionState = "starting"
        self.error_message = ""
        self.log = ServerLog()
        self.token_store = OAuthTokenStore(name, kit)
        self.tools: dict[str, ServerTool] = {}
        self.prompts: list[types.Prompt] = []
        self.resources: list[types.Resource] = []
        self.resource_templates: list[types.ResourceTemplate] = []
        self._session: McpSession | None = None
        self._pending_calls: list[PendingCall] = []
        self._is_stopped = False
        self._start_time = 0.0
        self._has_waited = False
        # The marker is a file because each `sayso run` is a new process.
        self._slow_marker_path = kit.data_directory / "mcp" / f"{self.fingerprint}.slow"

    def ensure_session(self, sign_in: bool = False) -> McpSession:
        """Return the open session, or start one. `sign_in` permits a new session to open the browser."""
        if self._is_stopped:
            raise ToolError(f"Nothing was done: the settings of the MCP server {self.name} have changed.")
        if not self._session or self._session.is_closed:
            self._session = McpSession(self, sign_in, self._session)
            self._start_time = time.monotonic()
            self.set_state("starting")
        return self._session

    def restart_session(self, sign_in: bool = False) -> None:
        if self._session:
            self._session.request_close()
        self.environment.invalidate_cache()  # the user may have just installed what was missing
        self.ensure_session(sign_in)

    def start_after(self, previous_connection: McpConnection | None) -> None:
        """Start a session that connects once `previous_connection`, which this connection replaces, has closed."""
        if previous_connection:
            previous_connection.request_close()
            self._session = previous_connection._session
        self.ensure_session()

    def request_close(self) -> None:
        self._is_stopped = True
        if self._session:
            self._session.request_close()

    async def wait_closed(self) -> None:
        if self._session:
            await self._session.wait_closed()

    async def wait_for_startup(self) -> None:
        if self._session:
            await self._session.startup_finished.wait()

    async def wait_briefly_for_tools(self) -> None:
        """If the server's tools are unknown, wait at most `STARTUP_WAIT_SECONDS` from its start for them."""
        if self.tools or self.state not in ("starting", "failed"):
            return
        session = self.ensure_session()
        max_wait_seconds = SLOW_STARTUP_WAIT_SECONDS if self._slow_marker_path.exists() else STARTUP_WAIT_SECONDS
        elapsed_seconds = time.monotonic() - self._start_time
        timeout_seconds = 0 if self._has_waited else max_wait_seconds - elapsed_seconds
        try:
            async with asyncio.timeout(timeout_seconds):
                await session.startup_finished.wait()
        except TimeoutError:
            self._record_slow_startup()

    def set_state(self, state: ConnectionState, error_message: str = "") -> None:
        has_startup_failed = self.state == "starting" and state == "failed"
        if state == "ready" and self.state != "ready":
            with suppress(OSError):
                self._slow_marker_path.unlink()
        elif has_startup_failed and time.monotonic() - self._start_time > SLOW_STARTUP_WAIT_SECONDS:
            self._record_slow_startup()
        self.state = state
        self.error_message = self.log.redact_secrets(error_message)
        self.on_change()

    async def send_request[T](
        self, action: Callable[[Client, PendingCall], Awaitable[T]], context: Context, may_retry: bool = True
    ) -> T:
        """Run `action` with the client, starting the server if necessary. Every failure is raised as `ToolError`."""
        session = self.ensure_session()
        if not session.client:
            context.progress(f"Starting {self.name}")
            await session.startup_finished.wait()
        if not (client := session.client):
            raise ToolError(f"Nothing was done: the MCP server {self.name} is not running. {self.error_message}")
        call = PendingCall(context, self.config.timeout)
        token = _current_call.set(call)
        self._pending_calls.append(call)
        try:
            async with call.timeout:
                await self._wait_for_list_refresh(session)
                result = await action(client, call)
        except ToolError as error:
            raise ToolError(self.log.redact_secrets(str(error))) from None
        except Exception as error:
            # The server rejected the request without running it, so a retry is safe.
            if isinstance(error, SessionNotFoundError) and may_retry:
                session.request_close()
                return await self.send_request(action, context, may_retry=False)
            raise ToolError(self.log.redact_secrets(await self._describe_failure(error, session, context))) from None
        finally:
            call.mark_finished()
            self._pending_calls.remove(call)
            _current_call.reset(token)
        await self._wait_for_list_refresh(session)  # a call may add tools, and the next step should have them
        return result

    async def handle_elicitation(self, question: types.ElicitRequestParams) -> types.ElicitResult:
        if not (call := self._find_eliciting_call()):
            return types.ElicitResult(action="cancel")
        try:
            return await call.wait_for_user(elicitation.request_user_input(self.name, question, call.context.ask_user))
        except CallFinishedError:
            return types.ElicitResult(action="cancel")

    async def sign_in_during_call(self, open_browser: Callable[[], Awaitable[None]]) -> None:
        """Ask the user to sign in again, because the token has expired or lacks a scope that the call needs."""
        # A background list refresh has no current call and must not prompt the user.
        if not (call := _current_call.get()) or call.is_finished:
            raise SignInRequiredError
        item = ApprovalItem(
            (), f"Sign in to {self.name} in your browser", DetailsPreview((("Server", self.config.url),))
        )
        if (await call.wait_for_user(call.context.ask_user(ApprovalRequest((item,))))).action != "approve":
            raise SignInRequiredError
        await call.wait_for_user(open_browser())

    def _record_slow_startup(self) -> None:
        self._has_waited = True
        with suppress(OSError):
            self._slow_marker_path.parent.mkdir(exist_ok=True)
            self._slow_marker_path.touch()

    def _find_eliciting_call(self) -> PendingCall | None:
        """Return the call that an elicitation belongs to.

        Older protocol versions do not identify it, so the fallback is the latest call without an open prompt.
        """
        if (call := _current_call.get()) in self._pending_calls:
            return call
        return next((call for call in reversed(self._pending_calls) if not call.pending_prompts), None)

    async def _wait_for_list_refresh(self, session: McpSession) -> None:
        if not session.lists_refreshed.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(session.lists_refreshed.wait(), min(2, self.config.timeout / 4))

    async def _describe_failure(self, error: Exception, session: McpSession, context: Context) -> str:
        subject = f"The MCP server {self.name}"
        if isinstance(error, TimeoutError):
            timeout_description = f"{self.config.timeout:g} s, the `timeout` in its settings"
            await session.close_if_unresponsive()
            return (
                f"{subject} did not answer in time ({timeout_description}), so the call was cancelled. "
                f"{_OUTCOME_UNKNOWN_MESSAGE}"
            )
        if isinstance(error, MCPError) and error.code == types.URL_ELICITATION_REQUIRED:
            with suppress(ValueError):
                url_requests = UrlElicitationRequiredError.from_error(error.error).elicitations[:3]
                responses = [
                    await elicitation.request_user_input(self.name, url_request, context.ask_user)
                    for url_request in url_requests
                ]
                if any(response.action == "accept" for response in responses):
                    return f"{subject} first needs the user to finish in their browser. Call it again once they have."
        was_rejected = isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
        outcome_warning = (
            "" if was_rejected or isinstance(error, AuthorizationRequiredError) else f"\n{_OUTCOME_UNKNOWN_MESSAGE}"
        )
        return f"{subject} failed. {session.format_error(error)}{outcome_warning}"
