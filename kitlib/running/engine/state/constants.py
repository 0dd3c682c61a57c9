"""What stays the same throughout a launch."""

from kitlib.running.records import Record


class LaunchConstants(Record):
    """Each worker has a copy, and none changes it. A field that names a table holds its host address."""

    # The kernel.
    run_slices: int  # its translated code, in a loop over threads
    access: int  # the function that checks any access
    site_count: int  # how many sites it has
    kernel_length: int  # in instructions
    frame_bytes: int  # of its stack frame
    stack_bytes: int  # of each thread
    stack_limit: int  # what its recursion may take of a GPU's stack
    shared_slots: int  # how many shared arrays there are
    check_count: int  # how many `index` instructions it has
    subscript_words: int  # the size of a subscript
    releases_across_blocks: int  # whether it has a fence or a release of the device's scope
    has_block_scope: int  # whether it has a fence or an access of the block's scope
    has_waits: int  # whether it compares the value of a strong read
    has_vector_clocks: int  # whether it has anything that fills them
    # The launch.
    number: int  # one that no other launch has
    sites: int  # the SiteRecords
    parameters: int  # the bytes of its arguments
    grid_x: int  # gridDim.x
    grid_y: int  # gridDim.y
    grid_z: int  # gridDim.z
    block_x: int  # blockDim.x
    block_y: int  # blockDim.y
    block_z: int  # blockDim.z
    block_count: int  # how many are to run
    chosen_blocks: int  # their numbers; 0 if they are the whole grid
    thread_count: int  # in a block
    is_reversed: int  # whether the last block starts first, and the last warp of each
    max_resident: int  # how many blocks a worker may hold at once
    dynamic_shared: int  # bytes of shared memory that the launch asked for
    shared_bytes: int  # of each block, in all
    workspace: int  # the device address of the grid barrier's memory
    max_steps: int  # how many may run with no thread finishing
    detailed_detections: int  # how many Detections may be a single thread's
    needs_footprints: int  # whether the shadow must still say at the end which bytes were touched
    # Clusters and dependent launches. Each function is one of hopper/, or 0 if the launch has no use for it.
    cluster_x: int  # blocks in a cluster, along x
    cluster_y: int  # along y
    cluster_z: int  # along z
    cluster_size: int  # and in all
    is_explicit_cluster: int  # whether the kernel or its launch gave those
    join_cluster: int  # the function for a block that starts
    leave_cluster: int  # for one whose threads have all left
    remote_access: int  # for an access that may be to another block's shared memory
    release_warpgroups: int  # for threads that wait for their warpgroup
    check_dependency: int  # for an access to global memory, while the stream's previous kernel may be running
    wait_for_previous: int  # and for a wait for that kernel
    dependencies: int  # a Dependency for each footprint of that kernel
    dependency_count: int  # how many
    # The layout of an epoch, which depends on the numbers of blocks and sites.
    block_bits: int  # the mask of the block's number
    time_bits: int  # and that of the time
    site_shift: int  # where the site starts
    time_shift: int  # where the time starts
    # The device.
    regions: int  # its Regions
    host_slots: int  # the slots of the buffers that live at host addresses, in the order of those
    host_sizes: int  # their sizes, which a freed one keeps here
    host_slot_count: int  # how many
