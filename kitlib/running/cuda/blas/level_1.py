"""The routines of vectors. Their parameters have cuBLAS's own names."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kitlib.running.cuda.blas.operands import Argument, Run

_RESCALE = 4096.0
"""The factor by which rotmg keeps its scales in range."""


def _reduction(reduce: Callable[[np.ndarray], Any]) -> Callable[..., None]:
    def routine(run: Run, n: int, x: Argument, incx: int, result: Argument) -> None:
        target = run.scalars(result, "write")
        run.write(target, reduce(run.read(run.vector(x, "read", n, incx))[0]) if n > 0 and incx > 0 else 0)

    return routine


def _magnitudes(values: np.ndarray) -> np.ndarray:
    return np.abs(values.real) + np.abs(values.imag)


amax = _reduction(lambda values: _magnitudes(values).argmax() + 1)
amin = _reduction(lambda values: _magnitudes(values).argmin() + 1)
asum = _reduction(lambda values: _magnitudes(values).sum())
nrm2 = _reduction(lambda values: np.hypot.reduce(np.abs(values).astype(float)))


def _product(of_x: Callable[[np.ndarray], np.ndarray]) -> Callable[..., None]:
    def routine(run: Run, n: int, x: Argument, incx: int, y: Argument, incy: int, result: Argument) -> None:
        target = run.scalars(result, "write")
        if n <= 0:
            run.write(target, 0)
            return
        xs, ys = run.vector(x, "read", n, incx), run.vector(y, "read", n, incy)
        run.write(target, (of_x(run.read(xs)) * run.read(ys)).sum())

    return routine


dot = _product(np.asarray)
dotc = _product(np.conj)


def axpy(run: Run, n: int, alpha: Argument, x: Argument, incx: int, y: Argument, incy: int) -> None:
    if n > 0 and (factor := run.scalar(alpha)):
        xs, ys = run.vector(x, "read", n, incx), run.vector(y, "write", n, incy)
        run.write(ys, factor * run.read(xs) + run.read(ys))


def scal(run: Run, n: int, alpha: Argument, x: Argument, incx: int) -> None:
    if n > 0 and incx > 0:
        xs = run.vector(x, "write", n, incx)
        run.write(xs, run.scalar(alpha) * run.read(xs))


def copy(run: Run, n: int, x: Argument, incx: int, y: Argument, incy: int) -> None:
    if n > 0:
        xs, ys = run.vector(x, "read", n, incx), run.vector(y, "write", n, incy)
        run.write(ys, run.read(xs))


def _transform(run: Run, n: int, x: Argument, incx: int, y: Argument, incy: int, change: Callable[..., Any]) -> None:
    if n > 0:
        xs, ys = run.vector(x, "write", n, incx), run.vector(y, "write", n, incy)
        for operand, values in zip((xs, ys), change(run.read(xs), run.read(ys)), strict=True):
            run.write(operand, values)


def swap(run: Run, **vectors: Any) -> None:
    _transform(run, **vectors, change=lambda x, y: (y, x))


def rot(run: Run, c: Argument, s: Argument, **vectors: Any) -> None:
    cosine, sine = run.scalar(c).real, run.scalar(s)
    _transform(run, **vectors, change=lambda x, y: (cosine * x + sine * y, cosine * y - np.conj(sine) * x))


def rotm(run: Run, param: Argument, **vectors: Any) -> None:
    flag, h11, h21, h12, h22 = run.read(run.scalars(param, count=5))[0]
    if flag == 0:
        h11 = h22 = 1
    elif flag > 0:
        h12, h21 = 1, -1
    if flag != -2:
        _transform(run, **vectors, change=lambda x, y: (h11 * x + h12 * y, h21 * x + h22 * y))


def rotg(run: Run, a: Argument, b: Argument, c: Argument, s: Argument) -> None:
    outputs = [run.scalars(each, "write") for each in (a, b, c, s)]
    first, second = (run.read(each)[0, 0] for each in outputs[:2])
    length = np.hypot(abs(first), abs(second))
    if np.iscomplexobj(first):
        phase = first / abs(first) if first else 0
        values = (
            (phase * length, second, abs(first) / length, phase * np.conj(second) / length)
            if first
            else (second, second, 0, 1)
        )
    elif length:
        r = np.copysign(length, first if abs(first) > abs(second) else second)
        z = second / r if abs(first) > abs(second) else r / first if first else 1
        values = r, z, first / r, second / r
    else:
        values = 0, 0, 1, 0
    for output, value in zip(outputs, values, strict=True):
        run.write(output, value)


def rotmg(run: Run, d1: Argument, d2: Argument, x1: Argument, y1: Argument, param: Argument) -> None:
    outputs = [*(run.scalars(each, "write") for each in (d1, d2, x1)), run.scalars(param, "write", 5)]
    given = [*(run.read(each)[0, 0] for each in outputs[:3]), run.scalar(y1)]
    for output, value in zip(outputs, _modified_rotation(*map(float, given)), strict=True):
        run.write(output, value)


def _modified_rotation(d1: float, d2: float, x: float, y: float) -> tuple[float, float, float, list[float]]:
    """The new scales and x, then the flag and the matrix by columns, with 0 for what the flag implies."""
    if d1 >= 0 and not d2 * y:
        return d1, d2, x, [-2, 0, 0, 0, 0]
    if d1 >= 0 and abs(d1 * x * x) > abs(d2 * y * y):
        flag, matrix = 0, np.array([[1, d2 * y / (d1 * x)], [-y / x, 1]])
        growth = 1 - matrix[0, 1] * matrix[1, 0]
        scales, x = [d1 / growth, d2 / growth], x * growth
    elif d1 >= 0 and d2 >= 0:
        flag, matrix = 1, np.array([[d1 * x / (d2 * y), 1], [-1, x / y]])
        growth = 1 + matrix[0, 0] * matrix[1, 1]
        scales, x = [d2 / growth, d1 / growth], y * growth
    else:
        return 0, 0, 0, [-1, 0, 0, 0, 0]
    for row in range(2):
        while scales[row] and np.isfinite(scales[row]) and not _RESCALE**-2 < abs(scales[row]) < _RESCALE**2:
            factor = _RESCALE if abs(scales[row]) > 1 else 1 / _RESCALE
            flag = -1
            scales[row] /= factor**2
            matrix[row] *= factor
            x *= factor if row == 0 else 1
    given = {-1: [1, 1, 1, 1], 0: [0, 1, 1, 0], 1: [1, 0, 0, 1]}[flag]
    return scales[0], scales[1], x, [flag, *(matrix.ravel("F") * given)]
