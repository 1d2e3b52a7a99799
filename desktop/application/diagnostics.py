"""Health checks of everything that Sayso depends on, for `sayso doctor` and its page in Settings."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from desktop.agent.model_info import ModelRef
from desktop.agent.providers.errors import ProviderError
from desktop.agent.providers.middleware.retry import build_no_tools_notice
from desktop.application.assistant import Assistant
from desktop.application.provider_setup import format_model_count
from desktop.common.threads import run_in_thread
from desktop.settings.file import SettingsError
from desktop.settings.schema import Settings
from desktop.settings.secret_store import KeyringError
from desktop.store.database import StoreError
from desktop.tools.disk.paths import Paths
from desktop.tools.toolbox import DiagnosticResult, build_unknown_tool_finding

TIMEOUT_SECONDS = 120  # for each check; the checks run concurrently

DiagnosticCheck = Callable[[], Awaitable[Sequence[DiagnosticResult]]]


async def run_diagnostics(assistant: Assistant) -> list[DiagnosticResult]:
    """Run every check and return the results. No check changes data or requests a billable reply."""
    settings_result = _check_settings(assistant)
    results = [settings_result]
    checks: dict[str, DiagnosticCheck] = {"Keyring": partial(_check_keyring, assistant)}
    if settings_result.is_ok:  # otherwise these checks would use stale settings
        results += _check_model_selection(assistant.settings.current)
        providers = assistant.settings.current.providers
        checks |= {f"Provider {name}": partial(_check_provider, assistant, name) for name in providers}
        try:
            kit = await assistant.load_tool_services()
        except StoreError as error:
            results.append(DiagnosticResult("Data", False, str(error)))
        else:
            results += [DiagnosticResult("Tools", False, message) for message in assistant.toolboxes.errors.values()]
            checks["Folders"] = partial(run_in_thread, _check_directories, kit.paths)
            checks |= {type(toolbox).__name__: toolbox.run_diagnostics for toolbox in assistant.toolboxes}
    if assistant.database.corruption_message:
        results.append(DiagnosticResult("Chats", False, assistant.database.corruption_message))
    isolated_checks = [_run_isolated_check(subject, check) for subject, check in checks.items()]
    for check_results in await asyncio.gather(*isolated_checks):
        results += check_results
    if settings_result.is_ok and any(assistant.toolboxes):  # last, because it needs the MCP servers' tool lists
        results += _check_disabled_tools(assistant)
    return results


async def _run_isolated_check(subject: str, check: DiagnosticCheck) -> Sequence[DiagnosticResult]:
    """Run `check`, converting a timeout or exception into a failed result so that the other checks still report."""
    try:
        return await asyncio.wait_for(check(), TIMEOUT_SECONDS)
    except (KeyringError, ProviderError) as error:
        return [DiagnosticResult(subject, False, str(error))]
    except TimeoutError:
        return [
            DiagnosticResult(
                subject, False, f"It did not answer in {TIMEOUT_SECONDS} seconds. Check that it is running."
            )
        ]
    except Exception as error:  # the message is omitted, because it might contain a secret
        return [
            DiagnosticResult(subject, False, f"The check itself failed ({type(error).__name__}). Please report this.")
        ]


def _check_settings(assistant: Assistant) -> DiagnosticResult:
    try:
        assistant.settings.load_settings()
    except SettingsError as error:
        return DiagnosticResult("Settings", False, f"{error} Mend that, and check again to see the rest.")
    path = assistant.settings.path
    return DiagnosticResult(
        "Settings", True, str(path) if path.exists() else f"All are defaults. Changes will go to {path}."
    )


def _check_model_selection(settings: Settings) -> list[DiagnosticResult]:
    if not settings.model:
        return [DiagnosticResult("Model", False, "None is chosen yet. Add a provider in Settings.")]
    return [
        DiagnosticResult(
            "Model", False, f"{model} names a provider that is not in the settings. Add it, or choose another."
        )
        for model in (settings.model, *settings.fallback)
        if ModelRef.parse(model).provider not in settings.providers
    ]


def _check_disabled_tools(assistant: Assistant) -> list[DiagnosticResult]:
    toolboxes = list(assistant.toolboxes)
    known_names = [tool.name for toolbox in toolboxes for tool in toolbox.tools()]
    known_names += [name for toolbox in toolboxes for name in toolbox.optional_tool_names]
    return [
        build_unknown_tool_finding("tools_off", name, known_names)
        for name in assistant.settings.current.tools_off
        if not any(toolbox.has_tool(name) for toolbox in toolboxes)
    ]


async def _check_keyring(assistant: Assistant) -> Sequence[DiagnosticResult]:
    return [DiagnosticResult("Keyring", True, f"Keys are kept in {await assistant.secret_store.check_backend()}.")]


async def _check_provider(assistant: Assistant, name: str) -> Sequence[DiagnosticResult]:
    settings = assistant.settings.current
    provider = settings.providers[name]
    listed_models = await assistant.models.list_models(name, provider)
    results = [
        DiagnosticResult(f"Provider {name}", True, f"It answers, and offers {format_model_count(listed_models)}.")
    ]
    default_model = ModelRef.parse(settings.model)
    if default_model.provider == name:
        model_info = (await assistant.models.get_client(settings.model)).model_info
        message = f"{settings.model} is the model for new chats."
        if model_info.context_window:
            message += f" Its window is {model_info.context_window:,} tokens."
        if provider.kind != "local" and default_model.model_id not in listed_models:
            # This is not a failure, because an alias works without being listed.
            message += f" {name} does not list it, so check its spelling if it fails."
        if not model_info.supports_tools:
            message = f"{build_no_tools_notice(default_model.model_id).text} Choose another."
        results.append(DiagnosticResult("Model", model_info.supports_tools, message))
    return results


def _check_directories(paths: Paths) -> Sequence[DiagnosticResult]:
    def check_directory(directory: str) -> DiagnosticResult:
        subject = f"Folder {paths.show(directory)}"
        if reason := paths.get_protection_reason(directory):
            return DiagnosticResult(subject, False, f"It is out of reach, because {reason}. Remove it in Settings.")
        try:
            os.scandir(directory).close()
        except OSError as error:
            return DiagnosticResult(subject, False, f"{error.strerror}. Make it readable, or remove it in Settings.")
        return DiagnosticResult(subject, True, "It can be read.")

    return [check_directory(directory) for directory in paths.get_granted_directories()]
