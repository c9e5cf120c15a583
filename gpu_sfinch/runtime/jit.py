"""The decorators that compile this package.

A function is compiled on first use, for the one signature that its annotations give. It holds no
GIL and, unless it says ``allocates=True``, counts no references: Python owns all memory.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast, get_type_hints

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from gpu_sfinch.runtime.linking import CalleeCompiler
from gpu_sfinch.runtime.threads import hold_during_fork
from gpu_sfinch.runtime.types import native_type

type Function = Callable[..., Any]

_PACKAGE = Path(__file__).parents[1]
_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy"}
_INTERNAL = _OPTIONS | {"_nrt": False, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}

ENTRY_POINTS: list[Any] = []  # all that Python can call, in the modules imported so far

hold_during_fork(lambda: [global_compiler_lock])


@functools.cache
def _source_stamp() -> str:
    """A hash of the whole package, and of the setting that changes its machine code."""
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.relative_to(_PACKAGE).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()


@functools.cache
def _announce_compilation() -> None:
    """Once for each cache, not once for each feature that is first used."""
    with contextlib.suppress(OSError, RuntimeError):
        marker = Path(FunctionCache(has_cache).cache_path, "announced")
        if marker.is_file() and marker.read_text() == _source_stamp():
            return
        marker.write_text(_source_stamp())
    logging.getLogger("gpu_sfinch").warning(
        "gpu-sfinch: compiling for this machine. Each feature takes some seconds on its first use, "
        "and is then cached. `sfinch compile` does them all now."
    )


def has_cache() -> bool:
    """Whether compiled code can be kept."""
    return not isinstance(_cache_for(has_cache), NullCache)


class _SourceKeyedCache(FunctionCache):
    """numba's own cache misses an edit to a callee in another file; this one does not."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _source_stamp()

    def load_overload(self, signature: Any, context: Any) -> Any:
        loaded = super().load_overload(signature, context)
        if loaded is None:
            _announce_compilation()
        return loaded

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs a recompilation, not the result
            super().save_overload(signature, data)


def _cache_for(function: Function) -> Any:
    try:
        return _SourceKeyedCache(function)
    except RuntimeError:  # no writable cache folder
        _announce_compilation()
        return NullCache()


def _argument_types(function: Function) -> tuple[Any, ...]:
    hints = get_type_hints(function, include_extras=True)
    return tuple(native_type(hints[name]) for name in inspect.signature(function).parameters)


class _Once(CPUDispatcher):
    """Compiles once, whatever integer widths and literals its callers pass."""

    def compile(self, _signature: Any = None) -> Any:
        with global_compiler_lock:
            if not self.overloads:
                super().compile(_argument_types(self.py_func))
                self.disable_compile()
        return self

    def _compile_for_args(self, *_args: Any) -> Any:
        return self.compile()


class _Callee(_Once):
    def __call__(self, *_args: Any) -> Any:
        raise TypeError(f"{self.__name__} is for compiled callers only")


class _Entry(_Once):
    def compile(self, _signature: Any = None) -> Any:
        with global_compiler_lock:
            if not self.overloads:
                self._cache = _cache_for(self.py_func)
            return super().compile()

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """What a compiled caller gets in its place."""
        options = _INTERNAL | {"_nrt": self.targetoptions["_nrt"]}
        self._callee = _Callee(self.py_func, targetoptions=options, pipeline_class=CalleeCompiler)
        return self._callee._numba_type_


def entry[F: Function](function: F, allocates: bool = False) -> F:
    """Compile a function that both Python and compiled code may call."""
    options = _OPTIONS | {"_nrt": allocates, "no_cfunc_wrapper": True}
    ENTRY_POINTS.append(_Entry(function, targetoptions=options))
    return cast(F, ENTRY_POINTS[-1])


@functools.cache
def unchecked[F: Function](function: F) -> F:
    """An `entry` that does not check its arguments' types, which is most of a short call."""
    (overload,) = cast(_Entry, function).compile().overloads.values()
    return overload.entry_point


def allocating_entry[F: Function](function: F) -> F:
    """As `entry`, for a function that makes arrays or lists."""
    return entry(function, allocates=True)


def compiled[F: Function](function: F, inline: bool = False) -> F:
    """Compile a function that only compiled code calls."""
    options = _INTERNAL | {"forceinline": inline}
    return cast(F, _Callee(function, targetoptions=options, pipeline_class=CalleeCompiler))


def inlined[F: Function](function: F) -> F:
    """As `compiled`, and always inlined: for helpers that take or return SIMD vectors."""
    return compiled(function, inline=True)


def generic[F: Function](function: F) -> F:
    """As `inlined`, but compiled anew for each type and constant that it is called with."""
    options = _INTERNAL | {"forceinline": True}
    return cast(F, CPUDispatcher(function, targetoptions=options, pipeline_class=CalleeCompiler))


class Hook:
    """Decorates a function from one struct to a bool, which `intrinsics.call` runs by address.

    The caller is compiled without knowing the callee, so only the hooks in use are compiled.
    """

    def __init__(self, function: Callable[[Any], bool]) -> None:
        self._function = function
        self._compiled: Any = None
        ENTRY_POINTS.append(self)

    @property
    def address(self) -> int:
        if self._compiled is None:
            self.compile()
        return self._compiled.address

    @global_compiler_lock
    def compile(self) -> None:
        signature = (_argument_types(self._function), numba.int64)
        native: Any = CFunc(self._function, signature, {}, _OPTIONS | {"_nrt": False})
        native._cache = _cache_for(self._function)
        native.compile()
        self._compiled = self._compiled or native
