"""Compile a callee only as far as its callers need.

numba optimises every function with all its callees, and makes machine code of it, so a deep callee
is worked on once for each level above it. Here that happens once, in what Python calls.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _ForLinking(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class CalleeCompiler(Compiler):
    """Its result can be linked into a caller, and cannot be run."""

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.library = _ForLinking(state.targetctx.codegen(), function.__qualname__)
        state.flags.no_compile = True
        key = object().__sizeof__  # numba files a function under a built-in one, here never called
        result = super().compile_extra(function)._replace(entry_point=key)
        state.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result
