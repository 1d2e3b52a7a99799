"""Run a project's tests, fix the failure, and run them again."""

import re

from tests.support.model_steps import build_call

TEST_MODULE_SOURCE = """import unittest
from shop import total

class Total(unittest.TestCase):
    def test_adds_tax(self):
        self.assertEqual(total(100, 20), 120)
"""


def test_a_failing_test_is_fixed_with_one_approval(cli_harness):
    cli_harness.write_file("Documents/shop/test_shop.py", TEST_MODULE_SOURCE)
    source = cli_harness.write_file("Documents/shop/shop.py", "def total(price, tax):\n    return price - tax\n")

    def build_test_call():
        return build_call("run_shell", command="python3 -m unittest", cwd="shop")

    def read_failing_module(request):
        match = re.search(r"FAIL: test_adds_tax \(test_(\w+)\.", request.text)
        return build_call("read_file", path=f"shop/{match[1]}.py")

    def fix_source(request):
        assert "price - tax" in request.text
        return build_call("run_shell", command="sed -i 's/price - tax/price + tax/' shop.py", cwd="shop")

    cli_harness.server.enqueue_steps(build_test_call(), read_failing_module, fix_source, build_test_call(), "Fixed.")
    process = cli_harness.run_cli(
        "run", "Run the tests of the shop project and fix what fails.", "--json", stdin="y\ny\n"
    )
    (approval,) = [event for event in process.events if event["type"] == "approval"]
    results = [event["content"] for event in process.events if event["type"] == "tool_result"]
    assert process.returncode == 0
    assert "+    return price + tax" in approval["preview"]
    assert "Exit status 1" in results[0]
    assert "Exit status 0" in results[-1]
    assert "\nOK" in results[-1]
    assert sorted(path.name for path in source.parent.iterdir()) == ["shop.py", "test_shop.py"]
    assert cli_harness.run_cli("undo", process.events[0]["id"]).returncode == 0
    assert "price - tax" in source.read_text()
