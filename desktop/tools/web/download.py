"""Plans the `download_file` tool, which saves a URL as a new file."""

import io
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from desktop.agent.approval.policy import Effect
from desktop.agent.approval.previews import DetailsPreview
from desktop.agent.tool import Context, Plan, ToolError, ToolOutput
from desktop.common.threads import call_async, run_in_thread
from desktop.tools.changes.executor import FileChanges
from desktop.tools.changes.outputs import OutputFile, plan_outputs, resolve_output_path
from desktop.tools.changes.steps import Put
from desktop.tools.disk import filesystem
from desktop.tools.documents.base.extension_check import matches_extension
from desktop.tools.documents.email.parts import sanitize_file_name
from desktop.tools.web.addresses import get_hostname
from desktop.tools.web.effects import FETCH
from desktop.tools.web.pages import DownloadResult


def plan_download(
    files: FileChanges,
    context: Context,
    url: str,
    raw_path: str,
    download: Callable[[Context], Awaitable[DownloadResult]],
) -> Plan:
    """Return a plan that calls `download` for `url` and saves the body. Planning makes no network request."""
    paths = files.paths
    if raw_path.endswith(("/", os.sep)) or filesystem.is_directory(paths.resolve(raw_path, write=True)):
        if not (name := unquote(urlsplit(url).path.rpartition("/")[2])):
            raise ToolError("The address has no file name. Give path as a file, with its extension.")
        raw_path = os.path.join(raw_path, sanitize_file_name(name))
    path = resolve_output_path(paths, context, raw_path)
    display_path = paths.show(path)
    if filesystem.path_exists(path):
        raise ToolError(f"{display_path} exists already. Use another name.")
    title = f"Download {display_path} from {get_hostname(url)}"
    write_effect = paths.writing(path)

    def check() -> None:
        files.check([Put.file(path, filesystem.State(), b"")])

    def plan_save(result: DownloadResult) -> Plan:
        if not 200 <= result.status < 300:
            raise ToolError(
                f"{result.url} answered with HTTP {result.status}. Check the address, or try another source."
            )
        if not matches_extension(io.BytesIO(result.data), path):
            raise ToolError(
                f"{result.url} sent {result.media_type or 'data'}, which is not what the name {display_path} declares. "
                "Nothing was saved. Look at it with web_fetch, or use its own extension."
            )
        check()
        return plan_outputs(files, title, [OutputFile(path, result.data)])

    async def run(context: Context) -> ToolOutput | str:
        plan = await run_in_thread(plan_save, await download(context))
        if not write_effect.always_ask and any(effect.always_ask for effect in plan.effects):
            return await context.request_approval(replace(plan, warning="This file turned out to be a program."))
        output: ToolOutput | str = await call_async(plan.run, context)
        return output

    is_tainted = context.history.get_taint_state().has_private_data
    return Plan(
        title,
        DetailsPreview((("Address", url), ("Save as", display_path))),
        run,
        effects=(Effect(FETCH, url), write_effect),
        check=check,
        warning="This chat has seen private data. Check that the address holds none of it." if is_tainted else "",
    )
