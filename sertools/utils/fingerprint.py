"""A hash of code as it is in memory, with its dependencies. Source files can be newer than the code that runs."""

import copyreg
import dis
import functools
import hashlib
import importlib.metadata
import importlib.util
import inspect
import os
import pickle
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from sertools.utils.cache import get_library_versions

# These modules cannot change a result, so they are hashed by name, as libraries are.
_INFRASTRUCTURE_MODULES = {"sertools.parallel", "sertools.utils.cache", __name__}
_GENERATED_CLASS_ATTRIBUTES = {"_abc_impl", "__annotate_func__"}
_SCALAR_TYPES = (type(None), type(...), bool, int, float, complex, str, bytes)
_LOCK_TYPES = (type(threading.Lock()), type(threading.RLock()))
type _Import = tuple[str, tuple[str, ...] | None, int]  # the `name`, `fromlist` and `level` of `__import__`


def compute_fingerprint(*objects: Any) -> str:
    """Hash functions, classes and values, so that the hash changes whenever their results could.

    A function is hashed by its bytecode, defaults and closure, and recursively by the globals and modules that it
    references. An installed library is hashed by its name and version. Comments, file names and line numbers are
    ignored, and so are the files and environment variables that the code reads.

    Parameters
    ----------
    *objects
        Any objects, defined in a module or in a notebook's cell.

    Returns
    -------
    str
        A hexadecimal digest that is the same in every process. If an object cannot be inspected, such as an open
        connection, the digest is random, so that it never matches a stale cache entry.

    Examples
    --------
    >>> def make_scaler(factor):
    ...     return lambda x: factor * x
    >>> compute_fingerprint(make_scaler(2)) == compute_fingerprint(make_scaler(2))
    True
    >>> compute_fingerprint(make_scaler(2)) == compute_fingerprint(make_scaler(3))
    False
    """
    try:
        return _hash_object((sys.version_info[:2], get_library_versions(), objects), {}).hex()
    except Exception:  # `__reduce_ex__` can raise anything
        return os.urandom(32).hex()


def _hash_object(value: Any, memo: dict[int, tuple[Any, bytes]]) -> bytes:
    """Hash `value` recursively. `memo` maps each id to its object, which prevents the id's reuse, and its digest."""
    if type(value) in _SCALAR_TYPES:
        return hashlib.sha256(b"b" + value if type(value) is bytes else ascii(value).encode()).digest()
    if id(value) not in memo:
        cycle_placeholder = value.__qualname__ if isinstance(value, type | FunctionType) else ""
        memo[id(value)] = value, ascii(cycle_placeholder).encode()
        type_tag, *components = _decompose_object(value)
        digests = [_hash_object(component, memo) for component in components]
        if type_tag == "set":
            digests.sort()
        memo[id(value)] = value, hashlib.sha256(type_tag.encode() + b"".join(digests)).digest()
    return memo[id(value)][1]


def _decompose_object(value: Any) -> tuple[Any, ...]:
    """Return a type tag, followed by the components of `value`."""
    if type(value) in (tuple, list):
        return type(value).__name__, *value
    if type(value) in (set, frozenset):
        return "set", *value
    if type(value) in (dict, MappingProxyType):
        return "dict", *value.items()
    if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
        return "array", str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, CodeType):
        signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_flags
        return "code", value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, signature
    if isinstance(value, ModuleType):
        return "module", _identify_library(value.__name__) or _get_members(value)
    if isinstance(value, type):
        library = "<locals>" not in value.__qualname__ and _identify_library(value.__module__)
        return "class", value.__qualname__, library or (value.__bases__, _get_members(value))
    if isinstance(value, FunctionType):
        return "function", *_decompose_function(value)
    if isinstance(value, MethodType):
        return "method", value.__func__, value.__self__
    if isinstance(value, CellType):
        with suppress(ValueError):  # the variable is unbound
            return "cell", value.cell_contents
        return ("cell",)
    if isinstance(value, property):
        return "property", value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return "property", value.func
    if isinstance(value, _LOCK_TYPES):
        return ("lock",)
    if _identify_library(type(value).__module__) and hasattr(value, "__wrapped__"):  # staticmethod, cache, jit
        return "wrapper", type(value), value.__wrapped__
    if qualified_name := _find_library_name(value):
        return "name", qualified_name
    return "object", *_reduce_object(value)


def _find_library_name(value: Any) -> tuple[Any, str] | None:
    """Return the library and name of a compiled function, or of a library's global such as `scipy.stats.t`."""
    is_named_routine = inspect.isroutine(value) and hasattr(value, "__name__")
    if is_named_routine and (library := _identify_library(getattr(value, "__module__", None))):
        return library, value.__name__
    module_name = type(value).__module__
    if module_name != "builtins" and module_name in sys.modules and (library := _identify_library(module_name)):
        for name, member in list(vars(sys.modules[module_name]).items()):
            if member is value:
                return library, name
    return None


def _reduce_object(value: Any) -> tuple[Any, ...]:
    """Decompose `value` by the pickle protocol."""
    if isinstance(value, np.ufunc):
        pickle.dumps(value)  # raises for a ufunc that wraps a Python function, which cannot be inspected
    reducer = copyreg.dispatch_table.get(type(value))
    reduction = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduction, str):  # the name of a global
        return type(value), getattr(value, "__module__", None), reduction
    return tuple(list(item) if isinstance(item, Iterator) else item for item in reduction)


def _decompose_function(function: FunctionType) -> tuple[Any, ...]:
    library = _identify_library(function.__globals__.get("__name__"))
    if library and _identify_library(function.__module__) and "<" not in function.__qualname__:
        return library, function.__qualname__
    definition = function.__code__, function.__defaults__, function.__kwdefaults__, function.__closure__, vars(function)
    if library:  # a library's decorator, whose closure contains the decorated function
        return definition
    global_names, attribute_names, imports = _find_references(function.__code__)
    global_values = {name: function.__globals__[name] for name in global_names if name in function.__globals__}
    dependencies = [*global_values.values(), *(_resolve_import(function, *statement) for statement in imports)]
    return *definition, list(global_values), [_select_attributes(value, attribute_names) for value in dependencies]


@functools.lru_cache(4096)
def _find_references(code: CodeType) -> tuple[list[str], list[str], list[_Import]]:
    """Return the global names, attribute names and import statements in `code` and its nested functions."""
    instructions = [instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"]
    global_names, attribute_names, imports = set(), set(code.co_names), []
    for index, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            global_names.add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":  # the two preceding instructions load `level` and `fromlist`
            imports.append((instruction.argval, instructions[index - 1].argval, instructions[index - 2].argval))
    for nested_code in filter(inspect.iscode, code.co_consts):
        nested_globals, nested_attributes, nested_imports = _find_references(nested_code)
        global_names.update(nested_globals)
        attribute_names.update(nested_attributes)
        imports += nested_imports
    return sorted(global_names), sorted(attribute_names), imports


def _resolve_import(function: FunctionType, module_name: str, fromlist: tuple[str, ...] | None, level: int) -> Any:
    """Return the module that `function` imports. For a library, return its name and version without loading it."""
    if not level and _is_library(module_name):
        return module_name, _get_installed_version(module_name.partition(".")[0])
    with suppress(ImportError):
        return __import__(module_name, function.__globals__, None, fromlist or (), level)
    return None


def _select_attributes(value: Any, attribute_names: list[str]) -> Any:
    """Reduce a module that is no library to its `attribute_names`, unless `getattr` could access others."""
    if not isinstance(value, ModuleType) or _identify_library(value.__name__) or "getattr" in attribute_names:
        return value
    selected = {
        name: _select_attributes(vars(value)[name], [other for other in attribute_names if other != name])
        for name in attribute_names
        if name in vars(value)
    }
    return selected or value


def _get_members(namespace: type | ModuleType) -> dict[str, Any]:
    """Return the members of a class or module, without the metadata that Python generates."""
    return {
        name: member
        for name, member in sorted(vars(namespace).items())
        if name not in _GENERATED_CLASS_ATTRIBUTES and (callable(member) or not name.startswith("__"))
    }


def _identify_library(module_name: str | None) -> tuple[str, str] | None:
    """Return the name and version of a loaded module, or None if it is not part of a library."""
    if not module_name or not _is_library(module_name):
        return None
    package_name = module_name.partition(".")[0]
    loaded_version = getattr(sys.modules.get(package_name), "__dict__", {}).get("__version__")
    return module_name, str(loaded_version or _get_installed_version(package_name))


@functools.cache
def _is_library(module_name: str) -> bool:
    """Return whether a module is installed or in the standard library. sertools counts as editable code."""
    package_name = module_name.partition(".")[0]
    if package_name in ("sertools", "__main__"):
        return module_name in _INFRASTRUCTURE_MODULES
    spec = None
    with suppress(ValueError):  # a module that was created at run time has no spec
        spec = importlib.util.find_spec(package_name)
    if spec is None:
        return False
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or []), ""))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or spec.origin in ("built-in", "frozen") or path.is_relative_to(sysconfig.get_path("stdlib"))


@functools.cache
def _get_installed_version(package_name: str) -> str:
    """Return the versions of the distributions that provide a package, whose names may differ from the package's."""
    if package_name in sys.stdlib_module_names or package_name == "sertools":
        return ""
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package_name)  # the usual case, which needs no scan of all distributions
    return " ".join(map(importlib.metadata.version, importlib.metadata.packages_distributions().get(package_name, [])))
