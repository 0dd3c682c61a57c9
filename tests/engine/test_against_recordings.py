"""Instructions, tensor cores and textures give the bits that a GPU gave. record_on_a_gpu.py makes the checksums."""

from pathlib import Path

import numpy as np
import pytest
import texture_runs
from cuda_source import alarms
from hopper_kernels import HOPPER_KERNELS, MAP_ADDRESS, MAPS
from instruction_forms import forms
from matrix_kernels import MATRIX_KERNELS, SHARE
from one_instruction import evaluate
from texture_kernels import TEXTURE_KERNELS

import kitlib
from kitlib.running.cuda.device import default_device
from kitlib.running.cuda.errors import CallError
from kitlib.running.cuda.memory import tensor_maps
from kitlib.running.cuda.memory.arrays import upload

LINES = Path(__file__).with_name("h100_checksums.txt").read_text().splitlines()
RECORDED = {name: checksum for checksum, name in (line.split(" ", 1) for line in LINES if line[0] != "#")}


def sampled(kernels):
    """Each takes a compile, so most are left to the slow tests."""
    return [
        pytest.param(kernel, id=kernel.name, marks=[pytest.mark.slow] if number % 23 else [])
        for number, kernel in enumerate(kernels)
    ]


@pytest.mark.parametrize("form", sampled(forms()))
def test_instructions(form):
    assert form.digest(evaluate(form.statement, form.result_type, *form.operands())) == RECORDED[form.name]


@pytest.mark.parametrize("kernel", sampled(MATRIX_KERNELS))
def test_tensor_cores(kernel):
    output = np.zeros(kernel.blocks * SHARE, np.uint8)
    case = kitlib.run(kitlib.Kernel.from_ptx(kernel.ptx), kernel.blocks, 32, kernel.input(), output)
    assert not alarms(case)
    assert kernel.digest(output) == RECORDED[kernel.name]


@pytest.mark.parametrize("kernel", sampled(TEXTURE_KERNELS))
def test_textures_and_surfaces(kernel):
    case, output = texture_runs.run(kernel, kernel.texels(), kernel.input())
    assert kernel.digest(output) == RECORDED[kernel.name]
    # A GPU reads only zeros through an instruction that does not fit the object, and the engine reports that.
    reads_only_zeros = not output[:, 0].any() and not kernel.instruction.startswith("tld4")
    assert alarms(case) == ({"invalid_access"} if reads_only_zeros else set())


def encode(tensor_map, address):
    data_type, _, *shape, _, swizzle, promotion, fill = tensor_map.arguments(address)
    return tensor_maps.encode(data_type, *shape, swizzle, promotion, fill)


def run_hopper_kernel(kernel):
    arrays = [upload(default_device(), array) for array in kernel.arrays()]
    encoded = encode(kernel.map, arrays[kernel.maps_output].buffer.address) if kernel.map else bytes(128)
    tensor_map = np.frombuffer(encoded, np.uint8).copy()
    return kitlib.run(kitlib.Kernel.from_ptx(kernel.ptx), kernel.blocks, 128, tensor_map, *arrays), arrays[
        1
    ].copy_to_host()


@pytest.mark.parametrize("kernel", sampled(HOPPER_KERNELS))
def test_hoppers_copies_and_products(kernel):
    case, output = run_hopper_kernel(kernel)
    assert not alarms(case)
    assert kernel.digest(output) == RECORDED[kernel.name]


def test_tensor_maps_are_encoded_or_refused_as_by_the_driver():
    def described(tensor_map):
        try:
            return encode(tensor_map, MAP_ADDRESS)[:64].hex()
        except CallError:
            return "refused"

    assert {str(each): described(each) for each in MAPS} == {str(each): RECORDED[f"map {each}"] for each in MAPS}
