"""A kernel cannot misuse a handle to reach what it should not. test_against_recordings.py checks the values."""

import numpy as np
import pytest
import texture_runs
from cuda_source import alarms
from texture_kernels import fetch

import kitlib
from kitlib.running.cuda.device import default_device
from kitlib.running.cuda.memory import textures
from kitlib.running.cuda.memory.descriptors import HANDLE_OFFSET, Descriptor
from kitlib.running.cuda.regions import Space

KERNEL = fetch("2d")


@pytest.fixture
def handle():
    image, _ = texture_runs.upload(KERNEL, KERNEL.texels())
    return texture_runs.make_object(KERNEL, image)


def reasons(handle):
    case, _ = texture_runs.launch(KERNEL, handle, KERNEL.input())
    return set(case.findings["reason"])


def test_only_the_handle_itself_names_a_texture(handle):
    assert reasons(handle) == set()
    for number in (handle + 1, handle - HANDLE_OFFSET, 1, 2**64 - 1):
        assert reasons(number) == {"bad_texture"}


def test_a_copy_of_a_descriptor_is_not_a_texture(handle):
    memory = default_device().memory
    original = textures.descriptor_buffer(memory, handle)
    copy = memory.allocate(original.size, space=Space.CONSTANT)
    copy.writable()[:] = original.data
    assert reasons(copy.address + HANDLE_OFFSET) == {"bad_texture"}


def test_a_kernel_cannot_change_a_descriptor(handle):
    kernel = kitlib.Kernel.from_cuda("__global__ void k(long long address) { *(int*)address = 7; }")
    assert alarms(kitlib.run(kernel, 1, 1, handle - HANDLE_OFFSET)) == {"invalid_access"}
    assert reasons(handle) == set()


@pytest.mark.parametrize(("field", "value"), [("channels", 400), ("texel_bytes", 16), ("geometry", 9), ("width", -1)])
def test_a_damaged_descriptor_in_a_recording_is_refused(handle, field, value):
    memory = default_device().memory
    buffer = textures.descriptor_buffer(memory, handle)
    textures.restore_descriptor(memory, buffer)
    buffer.writable().view(Descriptor.dtype)[field] = np.int64(value)
    with pytest.raises(kitlib.ReadError, match="descriptor"):
        textures.restore_descriptor(memory, buffer)
