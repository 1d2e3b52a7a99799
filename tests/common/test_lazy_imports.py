import json
import subprocess
import sys

import pytest

from tests.support.app_harness import MODELS
from tests.support.model_steps import ScriptedFailure, build_call

ENABLE = "from desktop.common.lazy_imports import enable_lazy_sdk_imports\nenable_lazy_sdk_imports()\n"


def run_python(source):
    process = subprocess.run([sys.executable, "-c", f"import sys\n{source}"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_outside_the_sdks_only_explicit_lazy_imports_are_lazy():
    # More than 64 names precede the imports, so that their instructions need EXTENDED_ARG.
    names = "".join(f"name_{index} = 0\n" for index in range(100))
    imports = "import json, csv\nfrom shlex import quote\nlazy import wave\nlazy from colorsys import hls_to_rgb\n"
    report = "print(json.dumps([name in sys.modules for name in ('csv', 'shlex', 'wave', 'colorsys')]))"
    for prefix in ("", names):
        assert run_python(ENABLE + prefix + imports + report) == [True, True, False, False]


@pytest.mark.parametrize(("sdk", "client"), [("anthropic", "AsyncAnthropic"), ("openai", "AsyncOpenAI")])
def test_building_a_client_loads_far_fewer_modules(sdk, client):
    source = f"import {sdk}\n{sdk}.{client}(api_key='dummy')\nprint(len(sys.modules))"
    assert run_python(ENABLE + source) < 0.6 * run_python(source)


@pytest.mark.parametrize("model", MODELS)
def test_each_wire_handles_calls_and_errors_through_the_entry_point(cli_harness, model):
    cli_harness.server.enqueue_steps(build_call("list_files", path="."), ScriptedFailure(401))
    events = cli_harness.run_cli("run", "Go", "--json", "--model", model).events
    assert [event["type"] for event in events][-4:] == ["tool_call", "tool_result", "error", "done"]
    assert "did not accept the key" in events[-2]["message"]
