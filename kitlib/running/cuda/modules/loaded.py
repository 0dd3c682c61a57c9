"""A module that a program has loaded itself, and the handles of its kernels."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kitlib.reference.short_names import short_name
from kitlib.running.cuda.errors import CallError, Error
from kitlib.running.cuda.handles import Resource
from kitlib.running.cuda.memory.buffers import Buffer
from kitlib.running.cuda.modules.module import Kernel, Module, entries_of
from kitlib.running.cuda.modules.variables import SPACES
from kitlib.running.ptx.syntax import Variable

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context


@dataclass(eq=False)
class LoadedKernel(Resource):
    noun = "kernel"

    kernel: Kernel


@dataclass(eq=False)
class LoadedModule(Resource):
    noun = "module"

    module: Module
    _kernels: dict[str, LoadedKernel] = field(default_factory=dict)

    def function(self, context: "Context", symbol: str) -> LoadedKernel:
        if symbol not in self._kernels:
            symbols = [entry.name for entry in entries_of(self.module)]
            if symbol not in symbols:
                raise _not_found("kernel", symbol, symbols)
            self._kernels[symbol] = context.device.resources.add(LoadedKernel(self.module[symbol]))
        return self._kernels[symbol]

    def variable(self, symbol: str) -> Buffer:
        symbols = self.module.symbols.values()
        variables = {each.name: each for each in symbols if isinstance(each, Variable) and each.space in SPACES}
        if symbol not in variables:
            raise _not_found("variable", symbol, list(variables))
        return self.module.variables.buffer(variables[symbol])

    def unload(self, context: "Context") -> None:
        for resource in (self, *self._kernels.values()):
            context.device.resources.destroy(resource)


def _not_found(what: str, symbol: str, symbols: list[str]) -> CallError:
    mangled = next((each for each in symbols if short_name(each) == symbol), None)
    hint = f'. It has {mangled}: use that name, or declare it extern "C"' if mangled else ""
    return CallError(Error.cudaErrorSymbolNotFound, f"the module has no {what} {symbol}{hint}")
