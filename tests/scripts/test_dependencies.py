import ast
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import desktop

WINDOWS_ONLY_MODULES = {"win32api", "win32job"}  # installed as dependencies of mcp


def iterate_dependency_names(name, extras=frozenset()):
    yield canonicalize_name(name)
    for requirement in map(Requirement, requires(name) or ()):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield from iterate_dependency_names(requirement.name, requirement.extras)


def test_nothing_is_imported_that_only_the_tests_install():
    sources = Path(desktop.__file__).parent.rglob("*.py")
    nodes = [node for source in sources for node in ast.walk(ast.parse(source.read_bytes()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    third_party_modules = {module.partition(".")[0] for module in modules} - {
        *sys.stdlib_module_names,
        "desktop",
        *WINDOWS_ONLY_MODULES,
    }
    runtime_names = set(iterate_dependency_names("sayso"))
    distributions_by_module = packages_distributions()
    assert [
        name
        for name in third_party_modules
        if runtime_names.isdisjoint(map(canonicalize_name, distributions_by_module[name]))
    ] == []
