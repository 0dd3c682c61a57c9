"""Runs the kernels and instruction_forms.py of this folder on a GPU, and prints a checksum of each result.

python tests/engine/record_on_a_gpu.py > tests/engine/h100_checksums.txt
"""

import ctypes

import numpy as np
from cuda.bindings import driver, runtime
from hopper_kernels import HOPPER_KERNELS, MAP_ADDRESS, MAPS
from instruction_forms import forms
from matrix_kernels import MATRIX_KERNELS, SHARE
from one_instruction import ptx_for
from texture_kernels import ADDRESS_MODES, TEXTURE_KERNELS, THREADS

TO_DEVICE, TO_HOST = runtime.cudaMemcpyKind(1), runtime.cudaMemcpyKind(2)


def checked(result):
    status, *values = result
    if status:
        raise RuntimeError(status.name)
    return values[0] if values else None


def upload(array):
    address = checked(runtime.cudaMalloc(array.nbytes))
    checked(runtime.cudaMemcpy(address, array.ctypes.data, array.nbytes, TO_DEVICE))
    return address


def launch(ptx, blocks, threads, output, *arguments):
    """The output is the kernel's last argument."""
    address = upload(output)
    module = checked(driver.cuModuleLoadData(ptx.encode() + b"\0"))
    function = checked(driver.cuModuleGetFunction(module, b"kernel"))
    values = (*map(int, arguments), int(address))
    parameters = values, (ctypes.c_uint64,) * len(values)
    checked(driver.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, 0, parameters, 0))
    checked(runtime.cudaMemcpy(output.ctypes.data, address, output.nbytes, TO_HOST))
    return output


def run_matrix_kernel(kernel):
    return launch(kernel.ptx, kernel.blocks, 32, np.zeros(kernel.blocks * SHARE, np.uint8), upload(kernel.input()))


def run_form(form):
    operands = form.operands()
    results = np.zeros(len(operands[0]), form.result_type)
    arrays = [results, *operands]
    ptx = ptx_for(form.statement, [array.itemsize for array in arrays])
    function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(ptx.encode() + b"\0")), b"one"))
    addresses = tuple(int(upload(array)) for array in arrays)
    parameters = addresses, (ctypes.c_uint64,) * len(addresses)
    checked(driver.cuLaunchKernel(function, 1, 1, 1, len(results), 1, 1, 0, 0, parameters, 0))
    checked(runtime.cudaMemcpy(results.ctypes.data, addresses[0], results.nbytes, TO_HOST))
    return results


def copy_array(array, texels, kind):
    depth, height, width, _ = texels.shape
    copy = runtime.cudaMemcpy3DParms()
    host = runtime.make_cudaPitchedPtr(texels.ctypes.data, texels[0, 0].nbytes, width, height)
    if kind == TO_DEVICE:
        copy.srcPtr, copy.dstArray = host, array
    else:
        copy.srcArray, copy.dstPtr = array, host
    copy.extent = runtime.make_cudaExtent(width, height, depth)
    copy.kind = kind
    checked(runtime.cudaMemcpy3D(copy))


def make_resource(kernel, texels):
    channels = runtime.cudaChannelFormatDesc()
    channels.f = runtime.cudaChannelFormatKind("iuf".index(kernel.format[0]))
    for channel in "xyzw"[: kernel.channels]:
        setattr(channels, channel, 8 * texels.itemsize)
    resource = runtime.cudaResourceDesc()
    if kernel.memory == "linear":
        resource.resType = runtime.cudaResourceType.cudaResourceTypeLinear
        resource.res.linear.devPtr = upload(texels)
        resource.res.linear.desc = channels
        resource.res.linear.sizeInBytes = texels.nbytes
    elif kernel.memory == "pitched":
        rows = texels[0].view(np.uint8).reshape(texels.shape[1], -1)
        rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % 32)], constant_values=77)
        resource.resType = runtime.cudaResourceType.cudaResourceTypePitch2D
        resource.res.pitch2D.devPtr = upload(rows)
        resource.res.pitch2D.desc = channels
        resource.res.pitch2D.width = texels.shape[2]
        resource.res.pitch2D.height = texels.shape[1]
        resource.res.pitch2D.pitchInBytes = rows.shape[1]
    else:
        flags = runtime.cudaArrayLayered if kernel.geometry[0] == "a" else 0
        flags |= runtime.cudaArrayCubemap if "cube" in kernel.geometry else 0
        array = checked(runtime.cudaMalloc3DArray(channels, runtime.make_cudaExtent(*kernel.size), flags))
        copy_array(array, texels, TO_DEVICE)
        resource.resType = runtime.cudaResourceType.cudaResourceTypeArray
        resource.res.array.array = array
    return resource


def make_texture(kernel, resource):
    sampler = runtime.cudaTextureDesc()
    sampler.addressMode = [runtime.cudaTextureAddressMode(ADDRESS_MODES.index(mode)) for mode in kernel.modes]
    sampler.filterMode = runtime.cudaTextureFilterMode(int(kernel.filter == "linear"))
    sampler.readMode = runtime.cudaTextureReadMode(int(kernel.normalized_reads))
    sampler.normalizedCoords = int(kernel.normalized_coordinates)
    sampler.borderColor = [float(value) for value in kernel.border]
    return checked(runtime.cudaCreateTextureObject(resource, sampler, None))


def run_texture_kernel(kernel, texels, words):
    """What the threads read, or the texels after a kernel that writes to them."""
    resource = make_resource(kernel, texels)
    handle = checked(runtime.cudaCreateSurfaceObject(resource)) if kernel.is_surface else make_texture(kernel, resource)
    output = launch(
        kernel.ptx, len(words) // THREADS, THREADS, np.zeros((len(words), 4), np.uint32), handle, upload(words)
    )
    if kernel.instruction.startswith("sust"):
        output = np.zeros_like(texels)
        copy_array(resource.res.array.array, output, TO_HOST)
    return output


def encode(tensor_map, address):
    """The status and the 128 bytes. The bindings would check the arguments themselves, so this goes round them."""
    kind, rank, address, sizes, strides, box, steps, *options = tensor_map.arguments(address)
    arrays = np.uint64(sizes), np.uint64([*strides, 0]), np.uint32(box), np.uint32(steps)
    room = np.zeros(256, np.uint8)
    encoded = room[-room.ctypes.data % 128 :][:128]
    pointers = [
        ctypes.c_void_p(value) for value in (encoded.ctypes.data, address, *(array.ctypes.data for array in arrays))
    ]
    return ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled(pointers[0], kind, rank, *pointers[1:], *options), encoded


def run_hopper_kernel(kernel):
    given, output = kernel.arrays()
    addresses = int(upload(given)), int(upload(output))
    tensor_map = encode(kernel.map, addresses[kernel.maps_output])[1] if kernel.map else np.zeros(128, np.uint8)
    module = checked(driver.cuModuleLoadData(kernel.ptx.encode() + b"\0"))
    parameters = (int(upload(tensor_map)), *addresses), (ctypes.c_uint64,) * 3
    function = checked(driver.cuModuleGetFunction(module, b"kernel"))
    checked(driver.cuLaunchKernel(function, kernel.blocks, 1, 1, 128, 1, 1, 0, 0, parameters, 0))
    checked(runtime.cudaMemcpy(output.ctypes.data, addresses[1], output.nbytes, TO_HOST))
    return output


def describe_map(tensor_map):
    status, encoded = encode(tensor_map, MAP_ADDRESS)
    return f"{'refused' if status else encoded[:64].tobytes().hex()} map {tensor_map}"


def main():
    gpu = checked(runtime.cudaGetDeviceProperties(0)).name.decode()
    print(f"# CRC-32 of the results on an {gpu}, with CUDA {checked(runtime.cudaDriverGetVersion()) / 1000}")
    for kernel in MATRIX_KERNELS:
        print(kernel.digest(run_matrix_kernel(kernel)), kernel.name)
    for kernel in TEXTURE_KERNELS:
        print(kernel.digest(run_texture_kernel(kernel, kernel.texels(), kernel.input())), kernel.name)
    for form in forms():
        print(form.digest(run_form(form)), form.name)
    for kernel in HOPPER_KERNELS:
        print(kernel.digest(run_hopper_kernel(kernel)), kernel.name)
    for tensor_map in MAPS:
        print(describe_map(tensor_map))


if __name__ == "__main__":
    main()
