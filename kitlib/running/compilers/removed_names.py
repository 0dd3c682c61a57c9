"""The fix for a compile error that comes of code for an older CUDA. The names in removed_names.h need none."""

import re
from pathlib import Path

_FIXES = {
    r'"(__shfl(?:_up|_down|_xor)?|__ballot|__any|__all)" is undefined': (
        r"\1 is gone from every GPU that CUDA 13 builds for. Use \1_sync, whose first argument is the mask of the "
        "lanes that take part: 0xffffffff for all."
    ),
    r"Instruction '(shfl|vote)' without '\.sync'": r"Write \1.sync, with a mask of lanes, in place of \1.",
    r"\btexture is not a template|\bsurface is not a template|\bcuda(?:Bind|Unbind)(?:Texture|Surface)": (
        "CUDA 12 removed texture and surface references. Make an object with cudaCreateTextureObject or "
        "cudaCreateSurfaceObject, and pass it to the kernel."
    ),
    r"\b(cudaLaunchCooperativeKernelMultiDevice|this_multi_grid|multi_grid_group)\b": (
        r"CUDA 13 removed \1. Launch on each GPU with cudaLaunchCooperativeKernel, and use this_grid."
    ),
    r"\b(cudaSetDoubleFor(?:Device|Host))\b": r"CUDA 13 removed \1, which did nothing. Delete the call.",
    r"error.*\b(cudaStreamGetCaptureInfo|cudaStreamUpdateCaptureDependencies|cudaGraphNodeGetDepend\w+?)(?:_v\d)?\b": (
        r"In CUDA 13, \1 has no version's suffix, and takes the edges' data after the nodes. Pass nullptr for that."
    ),
    r"\b(cudaMemPrefetchAsync|cudaMemAdvise|cudaGetDeviceProperties)_v2\b": r"In CUDA 13, \1_v2 is called \1.",
    r"\bcuCtxCreate(?:_v4)?\b": (
        "In CUDA 13, cuCtxCreate takes four arguments: cuCtxCreate(&context, nullptr, flags, device)."
    ),
    r"(?<![\w/])nvToolsExt\.h: No such file|cannot find -lnvToolsExt": (
        "CUDA 13 has only NVTX 3, which needs no library. Include <nvtx3/nvToolsExt.h>, and leave out -lnvToolsExt."
    ),
}
# As nvcc and as g++ say it.
_NO_MEMBER = re.compile(
    r'namespace "(?P<library>thrust|cub)" has no member (?:class )?"(?P<name>\w+)"'
    r"|\W(?P<host_name>\w+)\W is not a member of \W(?P<host_library>thrust|cub)\W"
)
_REPLACEMENTS = {
    "cub::Sum": "cuda::std::plus<>{}, from <cuda/std/functional>",
    "cub::Max": "cuda::maximum<>{}, from <cuda/functional>",
    "cub::Min": "cuda::minimum<>{}, from <cuda/functional>",
    "cub::Equality": "cuda::std::equal_to<>{}, from <cuda/std/functional>",
    "cub::LaneId": "cuda::ptx::get_sreg_laneid(), from <cuda/ptx>",
    "cub::ConstantInputIterator": "thrust::constant_iterator, from <thrust/iterator/constant_iterator.h>",
    "cub::CountingInputIterator": "thrust::counting_iterator, from <thrust/iterator/counting_iterator.h>",
    "cub::TransformInputIterator": "thrust::transform_iterator, from <thrust/iterator/transform_iterator.h>",
    "thrust::identity": "cuda::std::identity, from <cuda/std/functional>",
    "thrust::optional": "cuda::std::optional, from <cuda/std/optional>",
    "thrust::unary_function": "no base class",
    "thrust::binary_function": "no base class",
}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def fixes(complaint: str, toolkit: Path) -> list[str]:
    """`complaint` is what a compiler printed when it failed."""
    found = [match.expand(fix) for pattern, fix in _FIXES.items() for match in re.finditer(pattern, complaint)]
    for match in _NO_MEMBER.finditer(complaint):
        library, name = match["library"] or match["host_library"], match["name"] or match["host_name"]
        if replacement := _REPLACEMENTS.get(f"{library}::{name}"):
            found.append(f"CUDA 13 removed {library}::{name}. Use {replacement}.")
        elif library == "thrust" and (header := _thrust_header(name, toolkit / "include" / "cccl")):
            found.append(f"Add #include <{header}> for thrust::{name}. CUDA 13's Thrust implies fewer headers.")
    return list(dict.fromkeys(found))


def _thrust_header(name: str, folder: Path) -> Path | None:
    """Of the public headers that declare the name, the one that is called most like it."""
    declaration = re.compile(rf"(?m)\b(?:class|struct|using) (?:\S*::)?{name}\b|^(?! )(?:.*[\w>*&] )?{name}[(;]")
    headers = sorted([*folder.glob("thrust/*.h"), *folder.glob("thrust/iterator/*.h")])
    declaring = [header for header in headers if declaration.search(_COMMENT.sub("", header.read_text("latin-1")))]
    best = max(declaring, key=lambda header: len(header.stem) * (header.stem in name), default=None)
    return best and best.relative_to(folder)
