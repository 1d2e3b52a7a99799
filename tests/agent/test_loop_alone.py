import re
import subprocess
import sys

from tests.support.model_steps import build_call


def test_the_ten_line_script_in_the_manual_runs_a_tool_with_no_qt_store_or_settings(server, home, pytestconfig):
    script = re.search(r"```python\n(.*?)```", (pytestconfig.rootpath / "docs/loop.md").read_text("utf-8"), re.S)[1]
    assert len([line for line in script.splitlines() if line]) <= 10
    path = home / "agent.py"
    path.write_text(script)
    server.enqueue_steps(
        build_call("multiply", a=1231, b=2331), lambda request: f"It is {request.results[0].splitlines()[1]}."
    )
    command = [sys.executable, "-X", "importtime", path, f"{server.url}/v1", "test-model"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout == "It is 2869461.\n"
    assert all(line.startswith("import time:") for line in process.stderr.splitlines())
    assert not re.search(r"PySide6|sqlite3|desktop\.(settings|store|tools)", process.stderr)
