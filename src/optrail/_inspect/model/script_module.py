"""Importing a user's script as Python would, and restoring the process afterwards."""

import ast
import contextlib
import importlib
import os
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path

from optrail._torch import modes

#: The module's name for a script whose own name is taken, or is no module name.
_SPARE_NAME = "optrail_model"
_ImportStatement = ast.Import | ast.ImportFrom


@contextlib.contextmanager
def runner(script: Path) -> Iterator[Callable[[], types.ModuleType]]:
    """Set the process up for a script, and give the function that runs it.

    That function returns the script's module. Leaving the block restores the process.
    """
    path = script.resolve()
    imports = [
        node for node in syntax_nodes(path) if isinstance(node, _ImportStatement)
    ]
    package = _package_of(path, imports)
    root = path.parents[len(package)]
    # As for `python script.py`, and `python -m package.script` from here or above it.
    other_roots = [path.parent, Path.cwd(), *_roots_named_in(imports, path)]
    with _process_restored(), _modules_restored([root, *other_roots]):
        sys.argv = [str(path)]
        sys.path[:] = [str(root), *sys.path, *map(str, other_roots)]
        importlib.invalidate_caches()
        yield lambda: _run(path, package)


def syntax_nodes(path: Path) -> list[ast.AST]:
    """Every node of the script; none if running it is going to report bad syntax."""
    try:
        return list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):
        return []


def _package_of(path: Path, imports: list[_ImportStatement]) -> list[str]:
    """The package that holds the script, such as `["app", "nets"]`; empty if none."""
    # A package needs no __init__.py, so a relative import is a sign of one too.
    levels = [node.level for node in imports if isinstance(node, ast.ImportFrom)]
    least_depth = max(levels, default=0)
    package: list[str] = []
    for folder in path.parents[:-1]:
        if len(package) >= least_depth and not (folder / "__init__.py").is_file():
            break
        package.insert(0, folder.name)
    if any("." in name for name in package):  # Python cannot import such a folder.
        return []
    return package


def _roots_named_in(imports: list[_ImportStatement], path: Path) -> list[Path]:
    """The folders above the script that hold something which it imports."""
    imported = []
    for node in imports:
        if isinstance(node, ast.ImportFrom) and node.module:
            imported.append(node.module)
        else:
            imported += [alias.name for alias in node.names]
    top_names = {_top_level(name) for name in imported}
    return [folder.parent for folder in path.parents if folder.name in top_names]


def _top_level(module_name: str) -> str:
    """`app` for `app.nets.model`."""
    return module_name.partition(".")[0]


@contextlib.contextmanager
def _process_restored() -> Iterator[None]:
    """Restore the working folder, `sys.path`, `sys.argv` and torch's modes on exit."""
    folder = os.getcwd()
    search_path = list(sys.path)
    argv = sys.argv
    try:
        with modes.restored():
            yield
    finally:
        sys.path[:] = search_path
        sys.argv = argv
        os.chdir(folder)


@contextlib.contextmanager
def _modules_restored(roots: list[Path]) -> Iterator[None]:
    """Forget the modules that the block imports from these folders.

    Otherwise the next script would get this one's `layers.py`.
    """
    before = dict(sys.modules)
    try:
        yield
    finally:
        for name, module in list(sys.modules.items()):
            if before.get(name) is module:
                continue
            if name in before:
                if name == "__main__" or _is_from(roots, name, module):
                    sys.modules[name] = before[name]
            elif _top_level(name) in before:
                continue  # Part of a package that the caller has, and keeps.
            elif name == _SPARE_NAME or _is_from(roots, name, module):
                del sys.modules[name]


def _is_from(roots: list[Path], name: str, module: object) -> bool:
    """Whether a module was imported from one of these folders."""
    attributes = getattr(module, "__dict__", {})
    top = _top_level(name)
    if "__file__" not in attributes:
        return False
    if attributes["__file__"] is None:  # A package without __init__.py.
        return any((root / top).is_dir() for root in roots)
    file = Path(attributes["__file__"])
    return any(
        file == root / f"{top}.py" or file.is_relative_to(root / top) for root in roots
    )


def _run(path: Path, package: list[str]) -> types.ModuleType:
    """Run the script once, as a module of its package, and return that module."""
    package_name = ".".join(package)
    name = ".".join([*package, path.stem])
    is_taken = name in sys.modules or name in sys.stdlib_module_names
    if "." in path.stem or (is_taken and not package):
        name = _SPARE_NAME
    _stand_in_for_main(name)
    if package:
        earlier = sys.modules.get(name)
        importlib.import_module(package_name)
        if sys.modules.get(name) is not earlier:
            return sys.modules[name]  # The package's __init__ has just run it.
    module = types.ModuleType(name)
    module.__file__ = str(path)
    module.__package__ = package_name
    sys.modules[name] = module
    # Not through a loader, whose cached bytecode can miss a quick edit.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def _stand_in_for_main(name: str) -> None:
    """Make the names of the script's module reachable through `__main__` too.

    A model that was pickled by running the script has its class in `__main__`.
    """
    real_main = sys.modules["__main__"]

    class Main(types.ModuleType):
        def __getattr__(self, attribute: str) -> object:
            script_globals = getattr(sys.modules.get(name), "__dict__", {})
            if attribute in script_globals and not attribute.startswith("__"):
                return script_globals[attribute]
            return getattr(real_main, attribute)

    sys.modules["__main__"] = Main("__main__")
