"""Code that Numba compiled outside kitlib, or read from its cache, has no noted subscripts. It is compiled again."""

import re
from collections import Counter
from contextlib import ExitStack
from typing import Any
from unittest import mock

from numba.cuda import dispatcher
from numba.cuda.core.compiler_lock import global_compiler_lock

from kitlib.running.frontends.numba.subscripts import NOTED
from kitlib.running.frontends.patching import patched

_get_call_template = dispatcher.CUDADispatcher.get_call_template
_NAMES_AND_LINES = re.compile(r'[%@]"[^"]*"|^[;!"\w].*|!\S+|\S*llvm\.dbg\..*', re.MULTILINE)
_LITERAL = re.compile(r'c"[^"]*"|(?<![\w.])-?\d\w*')


def is_noted(library: Any) -> bool:
    """Whether all of a compiled function, with what it calls, was lowered inside a block."""
    return library._module is not None and all(module in NOTED for module in library.modules)


def compiled_again(compiled: Any, kernel: Any) -> Any | None:
    """A twin of `compiled`, an overload of the dispatcher `kernel`. No dispatcher keeps any of it.

    Numba freezes the values of globals when it compiles. If one has changed since, the twin would be another
    program, and there is none.
    """
    with global_compiler_lock, ExitStack() as undo:
        renewed = set()

        def get_call_template(function: Any, args: Any, kws: Any) -> Any:
            if function not in renewed:
                renewed.add(function)
                _renew_overloads(function, undo)
            return _get_call_template(function, args, kws)

        undo.enter_context(patched({dispatcher.CUDADispatcher: {"get_call_template": get_call_template}}))
        try:
            twin = dispatcher._Kernel(kernel.py_func, compiled.argument_types, **kernel.targetoptions)
        except Exception:  # A global that is gone, or of another type, can make the compiler raise anything.
            return None
    return twin if _literals(twin) == _literals(compiled) else None


def _renew_overloads(function: Any, undo: ExitStack) -> None:
    """Gives a device function noted overloads, until `undo` gives it back its own."""
    results = [each for each in function.overloads.values() if not isinstance(each, dispatcher._Kernel)]
    stale = [result.signature for result in results if not is_noted(result.library)]
    if stale:
        undo.enter_context(mock.patch.dict(function.overloads))
    for signature in stale:
        function.overloads.pop(signature.args, None)
        function.compile_device(signature.args, signature.return_type)


def _literals(compiled: Any) -> Counter[str]:
    """The numbers and the constant data in its LLVM IR. Names and line information differ between two compiles."""
    texts = {_NAMES_AND_LINES.sub("", text) for text in compiled._codelibrary.llvm_strs}
    return Counter(literal for text in texts for literal in _LITERAL.findall(text))
