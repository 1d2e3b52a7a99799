"""Shared fixtures: every test gets a temporary HOME, a clean environment, a network guard and the Qt event loop."""

import asyncio
import gc
import os
import runpy
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from desktop.models.registry import load_presets
from tests.support import keyring_fixtures
from tests.support.app_harness import AppHarness
from tests.support.model_server import ModelServer

NETWORK_GUARD_DIRECTORY = Path(__file__).parent / "support" / "guard"
HOSTED_TESTS_DIRECTORY = Path(__file__).parent / "hosted"
LINUX_FIXTURES = frozenset({"keyring_service"})  # the Dovecot, CalDAV and Xvfb fixtures depend on it
PRESERVED_VARIABLE_PREFIXES = (
    "SAYSO_TEST_",
    "PATH",
    "TMPDIR",
    "TEMP",
    "TMP",
    "SYSTEMROOT",
    "WINDIR",
    "COMSPEC",
    "PATHEXT",
    "PYTEST_",
    "COV_",
    "COVERAGE_",
)

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow checks")
    for kind, name in (("model", "PROVIDER/MODEL"), ("mail", "ACCOUNT")):
        text = f"run only tests/hosted, against this {kind} from your own settings; may be repeated"
        parser.addoption(f"--hosted-{kind}", action="append", default=[], metavar=name, help=text)


def is_hosted_run(config):
    return bool(config.getoption("hosted_model") or config.getoption("hosted_mail"))


def pytest_configure(config):
    config.addinivalue_line("markers", "platforms(*names): runs only where sys.platform is one of the names")
    config.outer_environment = dict(os.environ)  # for the few tests that install or download something
    if is_hosted_run(config):  # only hosted runs may use the user's keyring and the network
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    elif hasattr(config, "workerinput") or not config.getoption("numprocesses", None):
        for name in [name for name in os.environ if not name.startswith(PRESERVED_VARIABLE_PREFIXES)]:
            del os.environ[name]
        config.temporary_home = tempfile.TemporaryDirectory()
        config.add_cleanup(config.temporary_home.cleanup)
        os.environ.update(
            QT_QPA_PLATFORM="offscreen",
            LANG="C.UTF-8",
            PYTHONPATH=f"{NETWORK_GUARD_DIRECTORY}{os.pathsep}{config.rootpath}",
        )
        os.environ.update(dict.fromkeys(("HOME", "USERPROFILE", "XDG_RUNTIME_DIR"), config.temporary_home.name))
        os.environ["SAYSO_TEST_ESCAPES"] = os.path.join(config.temporary_home.name, "escapes")
        runpy.run_path(str(NETWORK_GUARD_DIRECTORY / "sitecustomize.py"))


def pytest_collection_finish(session):
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    def is_selected(item):
        if item.path.parent == HOSTED_TESTS_DIRECTORY:
            # pytest adds a skip marker to a test whose parameter list is empty.
            return is_hosted_run(config) and not item.get_closest_marker("skip")
        return not is_hosted_run(config) and (config.getoption("--full") or not item.get_closest_marker("full"))

    config.hook.pytest_deselected(items=[item for item in items if not is_selected(item)])
    items[:] = filter(is_selected, items)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("platforms"):
        if sys.platform not in marker.args:
            pytest.skip(f"runs only on {', '.join(marker.args)}")
    if sys.platform != "linux" and (fixture_names := LINUX_FIXTURES.intersection(item.fixturenames)):
        pytest.skip(f"needs a Linux server: {', '.join(sorted(fixture_names))}")


def pytest_asyncio_loop_factories(config, item):
    def create_event_loop():
        from PySide6.QtWidgets import QApplication

        from desktop.ui.platform.event_loop import QtEventLoop

        (QApplication.instance() or QApplication([])).setQuitOnLastWindowClosed(False)
        loop = QtEventLoop()
        loop.set_exception_handler(lambda _, context: config.loop_errors.append(context))
        return loop

    return {"qt": create_event_loop}


@pytest.fixture(autouse=True)
def home(request, tmp_path_factory, monkeypatch):
    """Isolate the test in a temporary HOME, and fail it on an unhandled task error or a blocked connection."""
    home = tmp_path_factory.mktemp("home").resolve()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("SAYSO_HOME", str(home / ".sayso"))
    for name in ("ollama", "lmstudio"):  # otherwise first-run setup would probe the real local servers
        monkeypatch.delitem(load_presets(), name)
    # Only the tests of the background indexer start its process.
    monkeypatch.setattr("desktop.tools.search.toolbox.INDEXER_START_DELAY_SECONDS", 86_400)
    # WORKAROUND: this private pytest-qt hook runs asyncio tasks while their event loop is stopped.
    monkeypatch.setattr("pytestqt.plugin._process_events", lambda: None)
    keyring_fixtures.reset_keyring_backend()
    request.config.loop_errors = []
    yield home
    gc.collect()  # collect now, so that a leak fails the test that caused it
    assert not request.config.loop_errors, "a task or callback raised an unhandled exception"
    if (blocked_hosts_path := Path(os.environ["SAYSO_TEST_ESCAPES"])).exists():
        hosts = blocked_hosts_path.read_text()
        blocked_hosts_path.unlink()
        pytest.fail(f"the test tried to connect to non-loopback hosts: {hosts}")


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def cli_harness(home, server):
    """An AppHarness with no event loop, for tests that only run the `sayso` command."""
    return AppHarness(home, server)


@pytest.fixture
async def harness(cli_harness):
    """An AppHarness that runs the application without its window, in this process, on the Qt event loop."""
    yield cli_harness
    await cli_harness.close()
    await asyncio.sleep(0)


@pytest.fixture(scope="session")
def keyring_service():
    with keyring_fixtures.run_keyring_service() as address:
        yield address


@pytest.fixture
def keyring(keyring_service, monkeypatch):
    """Connect the test to a real, empty keyring. Tests without this fixture have no keyring."""
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", keyring_service)
    keyring_fixtures.reset_keyring_backend()
    keyring_fixtures.clear_keyring()


@pytest.fixture(scope="session")
def shared_data():
    """The directory of public test data. The test is skipped if it is missing."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public test data is not beside this checkout")
    return directory
