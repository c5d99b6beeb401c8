"""Imports run one way, down this list of layers."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import nbmlp

LAYERS = [
    {"__main__"},
    {"cli"},
    {"checkup", "plot", "warmup"},
    {"benchmark", "inspection", "testing"},
    {"__init__"},
    {"dask", "export"},
    {"tabular"},
    {"estimators"},
    {"training"},
    {"sklearn_private"},
    {"registry"},
    {"builtins"},
    {"hookspecs"},
    {"network"},
    {"backends"},
    {"graph"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
LOWER = "estimators", "training", "network", "backends"
PACKAGE = Path(nbmlp.__file__).parent


def imports():
    """Yield each module's layer with the parts of each dotted name that it imports."""
    for path in sorted(PACKAGE.rglob("*.py")):
        module = path.relative_to(PACKAGE)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{module} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield module.parts[0].removesuffix(".py"), (prefix + alias.name).split(".")


IMPORTS = list(imports())


def test_imports_run_down_the_layers():
    assert {layer for layer, _ in IMPORTS} <= DEPTH.keys()
    for layer, name in IMPORTS:
        if name[0] == "nbmlp":
            target = name[1] if name[1:] and name[1] in DEPTH else "__init__"
            assert target == layer or DEPTH[target] > DEPTH[layer], f"{layer} imports {name}"


def private_members(package):
    """Give the private names that a package defines, and those that it uses of any object."""
    defined, used = set(), set()
    for path in package.rglob("*.py") if package.is_dir() else [package]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                defined.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined.add(node.id)
            elif isinstance(node, ast.Attribute):
                is_own = isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
                (defined if is_own else used).add(node.attr)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("nbmlp"):
                used.update(alias.name for alias in node.names)
    return ({name for name in names if re.fullmatch("_[^_].*", name)} for names in (defined, used))


OF_LIBRARIES = {
    *("_asdict", "_replace"),  # named tuples
    *("_init_callback_context", "_label_binarizer", "_predictors", "_validate_params"),  # sklearn
    *("_can_compile", "_dispatcher", "_frozen", "_jit_options", "_overload_func", "_strict"),
    *("_bit_generator", "_meta"),  # NumPy and Dask
}


def test_no_package_reaches_into_anothers_private_members():
    for path in PACKAGE.iterdir():
        if path.name.removesuffix(".py") in DEPTH:
            defined, used = private_members(path)
            assert used - defined <= OF_LIBRARIES, path.name


def test_no_modules_import_each_other_in_a_circle():
    graph = {}
    for path in (p for name in LOWER for p in (PACKAGE / name).rglob("*.py")):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        found = [node for node in nodes if isinstance(node, ast.ImportFrom)]
        graph[module] = {node.module for node in found}
        graph[module] |= {f"{node.module}.{alias.name}" for node in found for alias in node.names}
    assert "nbmlp.backends.cuda.driver" in graphlib.TopologicalSorter(graph).static_order()


@pytest.mark.parametrize(
    ("layer", "libraries"),
    [("graph", {"numba", "llvmlite", "sklearn", "pluggy"}), ("backends", {"sklearn", "pluggy"})],
)
def test_the_compiler_knows_nothing_of_its_users(layer, libraries):
    assert not {name[0] for importer, name in IMPORTS if importer == layer} & libraries


def test_one_module_holds_the_private_scikit_learn_imports():
    def is_private(name):
        return any(part.startswith("_") and not part.endswith("__") for part in name)

    importers = {layer for layer, name in IMPORTS if name[0] == "sklearn" and is_private(name)}
    assert importers == {"sklearn_private"}
