"""Runs the client scenarios of the official MCP conformance suite, except those for non-interactive extensions."""

import subprocess
import sys

import pytest

from tests.support.mcp_fixtures import build_node_command, find_recent_node, install_npm_package

pytestmark = pytest.mark.full

AUTH_SCENARIOS = """metadata-default metadata-var1 metadata-var2 metadata-var3 basic-cimd scope-from-www-authenticate
    scope-from-scopes-supported scope-omitted-when-undefined scope-step-up scope-retry-limit token-endpoint-auth-basic
    token-endpoint-auth-post token-endpoint-auth-none pre-registration 2025-03-26-oauth-endpoint-fallback
    resource-mismatch offline-access-scope offline-access-not-supported"""
CORE_SCENARIOS = ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"]


@pytest.fixture
def run_scenario(request, home):
    environment = request.config.outer_environment
    suite = build_node_command(
        install_npm_package("conformance", environment), "client", program=find_recent_node(environment)
    )
    client = ["--command", f"{sys.executable} -m tests.support.mcp_conformance", "--timeout", "120000"]
    options = {"cwd": home, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return lambda scenario: subprocess.run([*suite, *client, "--scenario", scenario], **options)


@pytest.mark.parametrize("scenario", [*CORE_SCENARIOS, *(f"auth/{name}" for name in AUTH_SCENARIOS.split())])
def test_the_scenario_passes(run_scenario, scenario):
    process = run_scenario(scenario)
    assert process.returncode == 0, process.stdout[-3000:]
    assert "OVERALL: PASSED" in process.stdout, process.stdout[-3000:]


def test_a_mismatched_issuer_is_refused(run_scenario):
    output = run_scenario("auth/2025-03-26-oauth-metadata-backcompat").stdout
    assert "Signing in failed" in output
    assert "issuer" in output
