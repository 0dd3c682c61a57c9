#!/bin/bash
# On a machine with a GPU: writes a core dump of each crash into the folder given. ../dump_editing.py then makes
# it small. Those that are kept are from an H100 or H200 with driver 580, CUDA 13.0 and PyTorch 2.11.
here=$(dirname "$(readlink -f "$0")")
mkdir -p "$1" && cd "$1" || exit
cp "$here"/*.cu "$here"/*.py "$here"/../../../data/paged_attention.py .
export CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1
ulimit -c 0
FULL=skip_nonrelocated_elf_images
LIGHT=$FULL,skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory

dump() {  # NAME FLAGS COMMAND...
    CUDA_COREDUMP_FILE=$PWD/$1.nvcudmp CUDA_COREDUMP_GENERATION_FLAGS=$2 timeout -s KILL 40 "${@:3}" > "$1.log" 2>&1
}

interrupt() {  # as dump, for a program that does not end
    CUDA_ENABLE_USER_TRIGGERED_COREDUMP=1 CUDA_COREDUMP_PIPE=$PWD/$1.pipe dump "$@" &
    sleep 3
    timeout 5 dd if=/dev/zero of="$1.pipe" bs=1M count=1 2> /dev/null
    wait $!
}

nvcc -arch=sm_90 -lineinfo -o crashes crashes.cu &
nvcc -arch=sm_90 -lineinfo -o mapped mapped.cu -lcuda &
nvcc -arch=sm_90 -o bare crashes.cu &
nvcc -arch=sm_90 -G -o debug crashes.cu &
nvcc -arch=sm_90 -lineinfo -rdc=true -o linked main_part.cu other_part.cu &
dump paged_attention $FULL python paged_attention.py
wait
for mode in variables dynamic overwritten consumed gather managed pool beside null host misaligned assert trap indirect; do
    dump $mode $FULL ./crashes $mode
done
for mode in mapped mapped_both mapped_pitch freed freed_far; do
    dump $mode $FULL ./mapped $mode
done
dump light $LIGHT ./crashes gather
dump bare $FULL ./bare gather
dump debug $FULL ./debug inlined
dump linked $FULL ./linked
dump numba $FULL python dumps.py
interrupt hang $LIGHT ./crashes hang
interrupt idle $LIGHT ./crashes idle
# These two are too large to keep.
dump large $FULL ./crashes large
dump crowd $LIGHT ./crashes crowd
