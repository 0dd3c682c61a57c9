"""The driver's calls that take what one of the runtime's does, and do the same."""

from kitlib.running.abi import runtime  # noqa: F401  (it adds its calls)
from kitlib.running.abi.call_table import CALLS, Needs

_OF_THE_DEVICE = {
    "cuDeviceGetCount": "cudaGetDeviceCount",
    "cuDeviceGetAttribute": "cudaDeviceGetAttribute",
    "cuDeviceGetPCIBusId": "cudaDeviceGetPCIBusId",
    "cuDeviceCanAccessPeer": "cudaDeviceCanAccessPeer",
    "cuThreadExchangeStreamCaptureMode": "cudaThreadExchangeStreamCaptureMode",
}
_OF_THE_CURRENT_CONTEXT = {
    "cuCtxSynchronize": "cudaDeviceSynchronize",
    "cuCtxGetDevice": "cudaGetDevice",
    "cuCtxGetFlags": "cudaGetDeviceFlags",
    "cuCtxSetFlags": "cudaSetDeviceFlags",
    "cuCtxGetLimit": "cudaDeviceGetLimit",
    "cuCtxSetLimit": "cudaDeviceSetLimit",
    "cuCtxGetCacheConfig": "cudaDeviceGetCacheConfig",
    "cuCtxSetCacheConfig": "cudaDeviceSetCacheConfig",
    "cuCtxGetStreamPriorityRange": "cudaDeviceGetStreamPriorityRange",
    "cuCtxResetPersistingL2Cache": "cudaCtxResetPersistingL2Cache",
    "cuMemGetInfo": "cudaMemGetInfo",
    "cuMemAllocHost": "cudaMallocHost",
    "cuMemHostAlloc": "cudaHostAlloc",
    "cuMemAllocManaged": "cudaMallocManaged",
    "cuMemHostRegister": "cudaHostRegister",
    "cuMemHostGetDevicePointer": "cudaHostGetDevicePointer",
    "cuStreamCreate": "cudaStreamCreateWithFlags",
    "cuStreamCreateWithPriority": "cudaStreamCreateWithPriority",
    "cuEventCreate": "cudaEventCreateWithFlags",
}
_OF_WHAT_THEY_ARE_GIVEN = {
    "cuMemFree": "cudaFree",
    "cuMemFreeHost": "cudaFreeHost",
    "cuMemHostUnregister": "cudaHostUnregister",
    "cuMemHostGetFlags": "cudaHostGetFlags",
    "cuMemAllocAsync": "cudaMallocAsync",
    "cuMemAllocFromPoolAsync": "cudaMallocFromPoolAsync",
    "cuMemFreeAsync": "cudaFreeAsync",
    "cuGraphInstantiate": "cudaGraphInstantiateWithFlags",
}
_OF_THE_SAME_NAME = """
    MemPrefetchAsync MemAdvise DeviceGetDefaultMemPool DeviceGetMemPool DeviceSetMemPool DeviceGraphMemTrim
    MemPoolCreate MemPoolDestroy MemPoolSetAccess MemPoolSetAttribute MemPoolGetAttribute MemPoolTrimTo
    StreamDestroy StreamSynchronize StreamQuery StreamWaitEvent StreamGetPriority StreamGetFlags StreamGetId
    StreamGetDevice StreamSetAttribute StreamGetAttribute StreamAddCallback StreamAttachMemAsync LaunchHostFunc
    EventDestroy EventRecord EventRecordWithFlags EventSynchronize EventQuery EventElapsedTime
    StreamBeginCapture StreamEndCapture StreamIsCapturing StreamGetCaptureInfo StreamUpdateCaptureDependencies
    GraphCreate GraphClone GraphDestroy GraphAddEmptyNode GraphAddKernelNode GraphAddHostNode GraphAddChildGraphNode
    GraphAddEventRecordNode GraphAddEventWaitNode GraphAddMemAllocNode GraphAddMemFreeNode GraphAddDependencies
    GraphKernelNodeSetParams GraphGetNodes GraphGetRootNodes GraphNodeGetType GraphUpload GraphLaunch GraphExecDestroy
    GraphExecKernelNodeSetParams GraphExecUpdate GraphNodeSetEnabled FuncGetName FuncSetAttribute FuncSetCacheConfig
    OccupancyMaxActiveBlocksPerMultiprocessor OccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    OccupancyAvailableDynamicSMemPerBlock
"""

for _needs, _names in {
    Needs.NOTHING: {"cuDriverGetVersion": "cudaDriverGetVersion"},
    Needs.DRIVER: _OF_THE_DEVICE,
    Needs.DEVICE: _OF_WHAT_THEY_ARE_GIVEN | {f"cu{name}": f"cuda{name}" for name in _OF_THE_SAME_NAME.split()},
    Needs.CONTEXT: _OF_THE_CURRENT_CONTEXT,
}.items():
    CALLS.update({name: CALLS[of_runtime]._replace(needs=_needs) for name, of_runtime in _names.items()})
