"""Runs one PTX statement over arrays of operands."""

from functools import cache

import numpy as np

import kitlib


def ptx_for(statement, widths):
    """`%0` is the result, and `%1`… are the operands, of these widths in bytes."""
    lines = [f".reg .b{8 * max(width, 2)} %v{number};" for number, width in enumerate(widths)]
    lines += [".reg .b64 %a, %i; .reg .b32 %t, %n; .reg .pred p, q;"]
    lines += ["mov.u32 %t, %ctaid.x; mov.u32 %n, %ntid.x; mul.wide.u32 %i, %t, %n; mov.u32 %t, %tid.x;"]
    lines += ["cvt.u64.u32 %a, %t; add.u64 %i, %i, %a;"]
    address = "ld.param.u64 %a, [p{0}]; mad.lo.u64 %a, %i, {1}, %a;"
    for number, width in list(enumerate(widths))[1:]:
        lines += [address.format(number, width), f"ld.global.b{8 * width} %v{number}, [%a];"]
    for number in range(len(widths)):
        statement = statement.replace(f"%{number}", f"%v{number}")
    lines += [f"{statement};", address.format(0, widths[0]), f"st.global.b{8 * widths[0]} [%a], %v0; ret;"]
    parameters = ", ".join(f".param .u64 p{number}" for number in range(len(widths)))
    head = f".version 8.5\n.target sm_90\n.address_size 64\n.visible .entry one({parameters})"
    return head + "{\n" + "\n".join(lines) + "\n}"


@cache
def kernel_for(statement, widths):
    return kitlib.Kernel.from_ptx(ptx_for(statement, widths))


def evaluate(statement, result_type, *operands, **options):
    result = np.zeros(len(operands[0]), result_type)
    kernel = kernel_for(statement, tuple(array.itemsize for array in (result, *operands)))
    case = kitlib.run(kernel, 1, len(result), result, *operands, **options)
    assert (case.findings["severity"] == "info").all()
    return result
