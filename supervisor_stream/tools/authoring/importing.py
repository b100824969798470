"""Finding `FILE.py:NAME` or `MODULE:NAME`, without starting the executor or worker that the program may end with."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import reduce
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from supervisor_stream.policy.diagnostics import respell
from supervisor_stream.protocol.errors import SupervisorError, without_random_text
from supervisor_stream.protocol.text import shorten
from supervisor_stream.sdk.describing import NotStarted, describing

_FORMS = "write FILE.py:NAME or MODULE:NAME, where NAME is an executor or a list of tools"


@contextmanager
def imported(given: str) -> Iterator[Any]:
    """The object. Whatever is raised, in the block too, becomes one message that names `given`."""
    where, _, name = given.rpartition(":")
    if not where or not all(part.isidentifier() for part in name.split(".")):
        raise SupervisorError(f"{given} names nothing in a Python file or module.", fix=_FORMS)
    file = Path(where).resolve() if where.endswith(".py") else None
    if file and not file.is_file():
        raise SupervisorError(f"{given} cannot be imported: there is no file {where}.", fix="check the path")
    root, module_name = _place_of(file) if file else (Path.cwd(), where)
    try:
        with _only_looking([root, *([file.parent] if file else []), Path.cwd()], where):
            yield _attribute(_run(_spec(module_name, file)), name)
    except SupervisorError as error:
        raise SupervisorError(f"{given}: {error.message}", fix=error.fix) from None
    except NotStarted:
        fix = 'start it under `if __name__ == "__main__":`'
        raise SupervisorError(
            f"{given} cannot be imported: a module that it imports starts an executor or a worker.", fix=fix
        ) from None
    except (Exception, SystemExit) as error:
        cause = without_random_text(shorten(f"{type(error).__name__}: {error}".rstrip(": ."), 500))
        fix = "make sure that Python can import it, in the environment that has this command"
        raise SupervisorError(f"{given} cannot be imported: {cause}{_line(error, root)}.", fix=fix) from None


def _place_of(file: Path) -> tuple[Path, str]:
    """The folder to import it from, and its name there. A file in a package may have relative imports."""
    root, names = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, names = root.parent, [root.name, *names]
    return root, ".".join(names)


def _spec(name: str, file: Path | None) -> ModuleSpec:
    if file is None:
        spec = importlib.util.find_spec(name)
    else:
        if package := name.rpartition(".")[0]:
            importlib.import_module(package)
        # A file named email.py must not take the place of the module that others have imported.
        taken = name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(file)
        spec = importlib.util.spec_from_file_location(f"{name}_" if taken else name, file)
    if spec is None:
        raise ModuleNotFoundError(f"No module named {name!r}")
    return spec


def _run(spec: ModuleSpec) -> ModuleType:
    """Unlike `import`, this keeps what a module defined before it tried to start its executor."""
    if spec.name not in sys.modules:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        with suppress(NotStarted):
            if spec.loader is not None:
                spec.loader.exec_module(module)
    return sys.modules[spec.name]


def _attribute(module: ModuleType, name: str) -> Any:
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        known = [each for each in vars(module) if not each.startswith("_")]
        fix = respell(name, known, "define it at the top level, above whatever starts the program")
        raise SupervisorError(f"Nothing is named `{name}` there.", fix=fix) from None


@contextmanager
def _only_looking(folders: list[Path], program: str) -> Iterator[None]:
    """Afterwards the program's modules are forgotten, since the next source may have others of the same names."""
    before, known = (list(sys.path), sys.argv, sys.dont_write_bytecode), set(sys.modules)
    sys.path[:0], sys.argv, sys.dont_write_bytecode = map(str, folders), [program], True
    importlib.invalidate_caches()
    token = describing.set(True)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        describing.reset(token)
        sys.path[:], sys.argv, sys.dont_write_bytecode = before
        for name in sys.modules.keys() - known:
            top, file = name.partition(".")[0], getattr(sys.modules[name], "__file__", None)
            if top not in known and any(_is_beside(file, folder, top) for folder in folders):
                del sys.modules[name]


def _is_beside(file: Any, root: Path, top: str) -> bool:
    """Whether it was imported from `root` itself, and not from an environment that is kept under it."""
    return isinstance(file, str) and (Path(file).parent == root or Path(file).is_relative_to(root / top))


def _line(error: BaseException, root: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if Path(each.filename).is_relative_to(root) and each.name == "<module>"]
    own = [each for each in own if "site-packages" not in each.filename]
    return f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
