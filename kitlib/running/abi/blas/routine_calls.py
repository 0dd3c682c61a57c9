"""From each routine's C arguments to those of the function that computes it."""

from typing import Any

from kitlib.running.abi.call_table import add_call
from kitlib.running.abi.process import Process
from kitlib.running.compilers import cublas
from kitlib.running.compilers.cublas import Parameter, Routine
from kitlib.running.cuda.blas import elements, level_1, operands, products
from kitlib.running.cuda.blas.elements import Element
from kitlib.running.cuda.blas.operands import Argument, BlasHandle

_OF_C_TYPE = {
    "float": elements.FLOAT,
    "double": elements.DOUBLE,
    "__half": elements.HALF,
    "cuComplex": elements.COMPLEX,
    "cuDoubleComplex": elements.DOUBLE_COMPLEX,
    "int": elements.INT32,
    "int64_t": elements.INT64,
}
_ARRAYS = {"x", "y", "A", "B", "C"}
"""Every other pointer is to scalars, which the handle's pointer mode puts on the host or on the device."""
_SCALAR_COUNTS = {"param": 5}


def _add(routine: Routine) -> None:
    compute = getattr(products, routine.operation, None) or getattr(level_1, routine.operation)

    def call(process: Process, handle: BlasHandle, *values: int) -> None:
        given = {parameter.name: value for parameter, value in zip(routine.parameters, values, strict=True)}
        arguments: dict[str, Any] = {}
        for parameter in routine.parameters:
            if "*" in parameter.type:
                arguments[parameter.name] = _argument(process, handle, parameter, given)
            elif parameter.type not in ("cudaDataType", "cublasComputeType_t", "cublasGemmAlgo_t"):
                arguments[parameter.name] = given[parameter.name]
        process.has_called_routine = True
        operands.submit(process.context, handle, compute, arguments)

    add_call(routine.name, call, [BlasHandle, *[int] * len(routine.parameters)])


def _argument(process: Process, handle: BlasHandle, parameter: Parameter, given: dict[str, int]) -> Argument:
    name = parameter.name
    argument = Argument(name, given[name], _element(parameter, given), is_indirect=parameter.type.count("*") == 2)
    if name in _ARRAYS or handle.modes["pointer_mode"]:
        return argument
    return operands.on_host(process.context, argument, _SCALAR_COUNTS.get(name, 1))


def _element(parameter: Parameter, given: dict[str, int]) -> Element:
    """That of a void pointer is told by another parameter."""
    for word in parameter.type.split():
        if word in _OF_C_TYPE:
            return _OF_C_TYPE[word]
    if "computeType" in given and parameter.name not in _ARRAYS:
        return elements.of_scalars(given["computeType"], elements.of_number(given["CType"]))
    return elements.of_number(given["sType" if parameter.name == "c" else f"{parameter.name}Type"])


for _routine in cublas.routines():
    _add(_routine)
