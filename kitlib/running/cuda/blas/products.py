"""The routines of matrices. Their parameters have cuBLAS's own names, and one that is not batched has one batch."""

from typing import Any

import numpy as np

from kitlib.case.reasons import Reason
from kitlib.running.cuda.blas import elements
from kitlib.running.cuda.blas.operands import Argument, Operand, Run
from kitlib.running.cuda.errors import invalid_value

_PLAIN, _TRANSPOSED, _CONJUGATE_TRANSPOSED = range(3)


def gemm(
    run: Run,
    transa: int,
    transb: int,
    m: int,
    n: int,
    k: int,
    alpha: Argument,
    A: Argument,
    lda: int,
    B: Argument,
    ldb: int,
    beta: Argument,
    C: Argument,
    ldc: int,
    strideA: int = 0,
    strideB: int = 0,
    strideC: int = 0,
    count: int = 1,
) -> None:
    _check_sizes(m=m, n=n, k=k, batchCount=count)
    a_shape, b_shape = _stored(A, transa, m, k, lda), _stored(B, transb, k, n, ldb)
    _stored(C, _PLAIN, m, n, ldc)
    elements.check_product(alpha.element, A.element, B.element, C.element)
    if not (m and n and count):
        return
    c = run.matrix(C, "write", (m, n), ldc, strideC, count)
    product: Any = 0
    if k and (factor := run.scalar(alpha)):
        a = run.matrix(A, "read", a_shape, lda, strideA, count)
        b = run.matrix(B, "read", b_shape, ldb, strideB, count)
        run.check_apart(c, a, b)
        product = factor * (_read(run, a, transa) @ _read(run, b, transb))
    _add_to(run, c, beta, product)


def gemv(
    run: Run,
    trans: int,
    m: int,
    n: int,
    alpha: Argument,
    A: Argument,
    lda: int,
    x: Argument,
    incx: int,
    beta: Argument,
    y: Argument,
    incy: int,
    strideA: int = 0,
    stridex: int = 0,
    stridey: int = 0,
    count: int = 1,
) -> None:
    _check_sizes(m=m, n=n, batchCount=count)
    rows, columns = (m, n) if trans == _PLAIN else (n, m)
    shape = _stored(A, trans, rows, columns, lda)
    if not (m and n and count):
        return
    ys = run.vector(y, "write", rows, incy, stridey, count)
    product: Any = 0
    if factor := run.scalar(alpha):
        a = run.matrix(A, "read", shape, lda, strideA, count)
        xs = run.vector(x, "read", columns, incx, stridex, count)
        run.check_apart(ys, a, xs)
        product = factor * (_read(run, a, trans) @ run.read(xs)[..., None])[..., 0]
    _add_to(run, ys, beta, product)


def geam(
    run: Run,
    transa: int,
    transb: int,
    m: int,
    n: int,
    alpha: Argument,
    A: Argument,
    lda: int,
    beta: Argument,
    B: Argument,
    ldb: int,
    C: Argument,
    ldc: int,
) -> None:
    _check_sizes(m=m, n=n)
    _stored(C, _PLAIN, m, n, ldc)
    if not (m and n):
        return
    c = run.matrix(C, "write", (m, n), ldc)
    terms = []
    for scalar, given, operation, ld in ((alpha, A, transa, lda), (beta, B, transb, ldb)):
        if factor := run.scalar(scalar):
            terms.append((factor, run.matrix(given, "read", _stored(given, operation, m, n, ld), ld), operation))
    run.check_apart(c, *(matrix for _, matrix, operation in terms if operation != _PLAIN))
    run.write(c, sum(factor * _read(run, matrix, operation) for factor, matrix, operation in terms))


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 0:
            raise invalid_value(f"{name} is {size:,}")


def _stored(matrix: Argument, operation: int, rows: int, columns: int, ld: int) -> tuple[int, int]:
    """The shape in memory of a matrix that has these rows and columns once the operation is applied."""
    if operation not in (_PLAIN, _TRANSPOSED, _CONJUGATE_TRANSPOSED):
        raise invalid_value(f"{operation} is not a cublasOperation_t")
    shape = (rows, columns) if operation == _PLAIN else (columns, rows)
    if ld < max(shape[0], 1):
        stored = f"{matrix.name} is stored as {shape[0]:,} × {shape[1]:,}"
        why = f"ld{matrix.name.lower()} is {ld:,}, and must be at least {max(shape[0], 1):,}, since {stored}"
        raise invalid_value(why, reason=Reason.LEADING_DIMENSION)
    return shape


def _read(run: Run, matrices: Operand, operation: int) -> np.ndarray:
    values = run.read(matrices)
    if operation == _PLAIN:
        return values
    return (values.conj() if operation == _CONJUGATE_TRANSPOSED else values).swapaxes(1, 2)


def _add_to(run: Run, output: Operand, beta: Argument, product: Any) -> None:
    """With a beta of 0 the output is not read, and so need not have been written."""
    factor = run.scalar(beta)
    run.write(output, product + factor * run.read(output) if factor else product)
