"""What the source imports agrees with pyproject.toml, and compiled code stays in one package."""

import ast
import re
import sys
import tomllib
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
KERNELS = ROOT / "streamspec" / "kernels"
SOURCES = [*ROOT.glob("streamspec/**/*.py"), *ROOT.glob("connectors/streamspec_connectors/**/*.py")]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

DEVELOPMENT_EXTRAS = {"benchmark", "docs", "lint", "test"}
MODULES_OF = {
    "cupy_cuda12x": {"cupy", "cupyx"},
    "cupy_cuda13x": {"cupy", "cupyx"},
    "grpcio_tools": {"grpc_tools"},
    "kafka_python": {"kafka"},
    "protobuf": {"google"},
    "python_dateutil": {"dateutil"},
    "scikit_learn": {"sklearn"},
    "uvloop": set(),  # uvicorn imports it
}
EXTRAS_WITH_CODE = {"avro", "kafka", "protobuf", "serve", "sklearn", "spark"}  # a folder or a file
COMPILERS = ("numba", "llvmlite", "streamspec.kernels.compiling")
LOADERS = {"files", "import_module"}  # of importlib, which take a package's name


def list_imports(nodes):
    for node in nodes:
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module):
                yield module
            case ast.Call(ast.Name(function), [ast.Constant(name)]) if function in LOADERS:
                yield name


@cache
def parse(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def find_third_party(nodes):
    packages = {name.partition(".")[0] for name in list_imports(nodes)}
    return packages - sys.stdlib_module_names - {"streamspec", "streamspec_connectors"}


def find_provided(requirements):
    modules = set()
    for requirement in requirements:
        name, extras = re.match(r"([\w-]+)(?:\[(.*?)\])?", requirement).groups()
        if name == "streamspec":
            for extra in extras.split(","):
                modules |= find_provided(PROJECT["optional-dependencies"][extra])
        else:
            module = name.replace("-", "_")
            modules |= MODULES_OF.get(module, {module})
    return modules


def test_the_declared_packages_are_the_imported_ones():
    extras = PROJECT["optional-dependencies"].keys() - DEVELOPMENT_EXTRAS
    declared = find_provided([*PROJECT["dependencies"], f"streamspec[{','.join(extras)}]"])
    imported = set().union(*(find_third_party(ast.walk(parse(path))) for path in SOURCES))
    assert imported == declared


def test_a_module_imports_an_extra_at_its_top_only_in_the_folder_of_that_extra():
    for path in SOURCES:
        names = {path.parent.name, path.stem if path.parent.name == "schemas" else ""}
        own = [f"streamspec[{extra}]" for extra in names & EXTRAS_WITH_CODE]
        provided = find_provided(PROJECT["dependencies"] + own)
        assert find_third_party(parse(path).body) <= provided, path


def test_only_kernels_use_numba():
    for path in SOURCES:
        if path.parent != KERNELS:
            for name in list_imports(ast.walk(parse(path))):
                assert not name.startswith(COMPILERS), path


def test_kernels_import_only_each_other_and_types():
    """The cache of their machine code would miss a change to anything else."""
    for path in KERNELS.glob("*.py"):
        for name in list_imports(ast.walk(parse(path))):
            if name.startswith("streamspec"):
                assert name.startswith(("streamspec.kernels", "streamspec.types")), path


def test_scipy_optimize_is_left_to_load_on_first_use():
    """It would be a seventh of the time that `streamspec show` takes."""
    for path in SOURCES:
        assert "scipy.optimize" not in list_imports(parse(path).body), path
