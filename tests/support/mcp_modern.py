"""An MCP server built with the SDK for the newest protocol. It uses stdio, or HTTP with OAuth if given `http`."""

import base64
import hashlib
import secrets
import socket
import sys
from typing import Annotated
from urllib.parse import urlencode

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse

server = MCPServer("modern", log_level="CRITICAL")
tokens = {"dummy-token"}
refresh_tokens = set()
challenges = {}


class Size(BaseModel):
    size: int


def ask_size() -> Elicit[Size]:
    return Elicit("Which size?", Size)


@server.tool()
def order(answer: Annotated[Size, Resolve(ask_size)]) -> str:
    return f"Ordered size {answer.size}."


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "It is new.", name="grown")
    await ctx.notify_tools_changed()
    return str(ctx.protocol_version)


@server.tool()
def expire(for_good: bool = False) -> str:
    tokens.clear()
    if for_good:
        refresh_tokens.clear()
    return "Expired."


async def handle_oauth_request(request):
    """Return the OAuth or 401 response for `request`, or None to pass it to the MCP server."""
    path = request.url.path
    query = request.query_params
    if path.startswith("/.well-known/oauth-protected-resource"):
        return JSONResponse({"resource": f"{base_url}/mcp", "authorization_servers": [base_url]})
    if path == "/.well-known/oauth-authorization-server":
        endpoints = {f"{name}_endpoint": f"{base_url}/{name}" for name in ("authorization", "token", "registration")}
        supported = {"code_challenge_methods_supported": ["S256"], "response_types_supported": ["code"]}
        return JSONResponse({"issuer": base_url, **endpoints, **supported})
    if path == "/registration":
        return JSONResponse(await request.json() | {"client_id": "client"}, 201)
    if path == "/authorization":
        challenges[code := secrets.token_hex()] = query["code_challenge"]
        return RedirectResponse(f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}", 302)
    if path == "/token":
        form = await request.form()
        verifier_digest = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        is_verified = challenges.pop(form.get("code"), None) == verifier_digest.decode().rstrip("=")
        if not is_verified and form.get("refresh_token") not in refresh_tokens:
            return JSONResponse({"error": "invalid_grant"}, 400)
        tokens.add(token := f"issued-{secrets.token_hex()}")
        refresh_tokens.add(refresh_token := f"issued-{secrets.token_hex()}")
        return JSONResponse({"access_token": token, "refresh_token": refresh_token, "token_type": "Bearer"})
    if request.headers.get("authorization", "").removeprefix("Bearer ") not in tokens:
        challenge = f'Bearer resource_metadata="{base_url}/.well-known/oauth-protected-resource/mcp"'
        return JSONResponse({}, 401, {"WWW-Authenticate": challenge})
    return None


async def serve_with_oauth(scope, receive, send):
    response = await handle_oauth_request(Request(scope, receive)) if scope["type"] == "http" else None
    await (response or app)(scope, receive, send)


if sys.argv[1:] == ["http"]:
    app = server.streamable_http_app()
    listener = socket.create_server(("127.0.0.1", 0))
    base_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    print("port", listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(serve_with_oauth, log_level="critical", timeout_graceful_shutdown=0)).run([listener])
else:
    server.run()
