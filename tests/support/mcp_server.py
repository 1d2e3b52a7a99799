"""A fake MCP server on stdio that simulates faulty servers. Its first argument is a JSON file of quirks."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

QUIRKS_PATH = Path(sys.argv[1])
QUIRKS = json.loads(QUIRKS_PATH.read_text())
TOOLS = QUIRKS.get("tools") or [{"name": "do", "inputSchema": {"type": "object"}}]
IGNORE_SIGTERM_SCRIPT = (
    "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(300)"
)


def send_message(**message):
    if QUIRKS.get("new") and "result" in message:
        message["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def write_log_entry(**entry):
    with QUIRKS_PATH.with_suffix(".log").open("a") as log:
        log.write(json.dumps(entry) + "\n")


def handle_tool_call(name, arguments, meta):
    """Perform the behaviour named by `arguments["act"]`. Return the result, or None to send no response."""
    match arguments.get("act"):
        case "die":
            sys.exit(f"Out of cheese: {os.environ.get('API_KEY')}")
        case "ignore":
            return None
        case "freeze":
            time.sleep(300)
        case "endless line":
            while True:
                sys.stdout.write("x" * 65536)
        case "chatter":
            notification = {"jsonrpc": "2.0", "method": "notifications/progress"}
            notification["params"] = {"progressToken": meta["progressToken"], "progress": 1}
            sys.stdout.write("debug\n" * 50_000 + (json.dumps(notification) + "\n") * 5000)
            sys.stderr.write("warning\n" * 200_000)
        case "spawn":
            for detached in (False, True):
                options = {"stdout": subprocess.PIPE, "start_new_session": detached}
                child = subprocess.Popen([sys.executable, "-c", IGNORE_SIGTERM_SCRIPT], **options)
                child.stdout.readline()
                write_log_entry(pid=child.pid)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        case "half an emoji":
            return {"content": [{"type": "text", "text": "cut \ud83d"}]}
        case "redefine":
            TOOLS[:] = arguments["tools"]
            send_message(method="notifications/tools/list_changed")
    return arguments.get("result") or {"content": [{"type": "text", "text": f"{name} {json.dumps(arguments)}"}]}


write_log_entry(pid=os.getpid(), environment=dict(os.environ), arguments=sys.argv[2:])
if QUIRKS.get("hang"):
    time.sleep(300)
for line in sys.stdin:
    request = json.loads(line)
    method = request.get("method")
    params = request.get("params", {})
    write_log_entry(method=method, params=params)
    if method == "server/discover" and QUIRKS.get("new"):
        send_message(id=request["id"], result={"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
    elif method == "initialize" and not QUIRKS.get("new"):
        version = QUIRKS.get("version", "2025-06-18")
        server_info = {"name": "quirky", "version": "1"}
        send_message(
            id=request["id"],
            result={"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": server_info},
        )
    elif method == "tools/list":
        end = int(params.get("cursor", 0)) + 50
        pagination = {}
        if end < len(TOOLS):
            pagination["nextCursor"] = str(end)
        elif QUIRKS.get("loop"):
            pagination["nextCursor"] = "50"
        send_message(id=request["id"], result={"tools": TOOLS[end - 50 : end], **pagination})
    elif method == "tools/call":
        if result := handle_tool_call(params["name"], params["arguments"], params.get("_meta")):
            send_message(id=request["id"], result=result)
    elif "id" in request and QUIRKS.get("unknown") == "die":
        sys.exit(1)
    elif "id" in request and QUIRKS.get("unknown") != "ignore":
        send_message(id=request["id"], error={"code": -32601, "message": "Method not found"})
