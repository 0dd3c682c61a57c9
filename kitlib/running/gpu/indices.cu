// What a kernel with `index` instructions calls. It follows counters.cu, and index_tables.py lays out its structures.

// As in ptx/index_checks.py.
enum AxisKind { WHOLE, SIGNED, UNSIGNED, CONSTANT_INDEX };
const int MARK_SHIFT = 60, CHECK_SHIFT = 42;
const u64 MARK = 5ull << MARK_SHIFT;
const i64 FAR_BELOW_ZERO = -(1ll << 28);

// The subscript's words follow it.
struct Event {
    u64 occurrences, instruction, check, thread, region, offset;
};

struct IndexState {
    i64* subscripts;  // for each row and check: the address, the array's origin, then each axis's index and length
    u64 rows, checks, words;
    i64* events;      // one for each instruction, which stands for many threads; then `details` of single accesses
    u64 instructions, details, used;
};

__device__ IndexState kitlib_indices;

static __device__ u64 thread_number() {
    u64 block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * (u64)blockIdx.z);
    u64 thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    return block * (blockDim.x * blockDim.y * blockDim.z) + thread;
}

static __device__ i64* subscript_of(u64 check) {
    u64 row = thread_number() % kitlib_indices.rows;
    return kitlib_indices.subscripts + (row * kitlib_indices.checks + check) * kitlib_indices.words;
}

static __device__ bool is_marked(u64 address) {
    return (address + (1ull << (CHECK_SHIFT - 1))) >> MARK_SHIFT == MARK >> MARK_SHIFT;
}

static __device__ void record(u64 row, u64 instruction, u64 check, u64 region, u64 offset) {
    Event* event = (Event*)(kitlib_indices.events + row * (sizeof(Event) / 8 + kitlib_indices.words));
    if (atomicAdd(&event->occurrences, 1)) return;
    event->instruction = instruction;
    event->check = check;
    event->thread = thread_number();
    event->region = region;
    event->offset = offset;
    const i64* subscript = subscript_of(check);
    for (u64 word = 0; word < kitlib_indices.words; word++) ((i64*)(event + 1))[word] = subscript[word];
}

// Keeps one axis of a subscript, and gives whether it or an earlier one is out of range.
extern "C" __device__ int kitlib_axis(int is_past, int check, int axis, i64 index, i64 length, int kind) {
    i64* kept = subscript_of(check) + 2 + 2 * axis;
    kept[0] = index;
    kept[1] = length;
    if (kind == WHOLE) return is_past;
    bool has_overflowed = index >= -(1ll << 31) && index < FAR_BELOW_ZERO && index + (1ll << 32) < length;
    return is_past || has_overflowed || index >= length || index < (kind == UNSIGNED ? 0 : -length);
}

extern "C" __device__ u64 kitlib_index(int is_past, int check, int instruction, u64 address, u64 origin) {
    if (is_marked(origin)) return address;
    if (!is_past) {
        record(instruction, instruction, check, 0, 0);
        return address;
    }
    i64* subscript = subscript_of(check);
    subscript[0] = address;
    subscript[1] = origin;
    return MARK + ((u64)check << CHECK_SHIFT);
}

// As kitlib_access, for an address that may be marked.
extern "C" __device__ int kitlib_indexed_access(u64 address, int space, int group, int size, int writes, int site) {
    if (!is_marked(address)) return kitlib_access(address, space, group, size, writes);
    u64 check = (address - MARK + (1ull << (CHECK_SHIFT - 1))) >> CHECK_SHIFT;
    if (check >= kitlib_indices.checks) return false;
    const i64* subscript = subscript_of(check);
    address += subscript[0] - MARK - (check << CHECK_SHIFT);
    int region = nearest_region(subscript[1], space_of(subscript[1]));
    i64 offset = address;
    if (region >= 0) {
        offset -= kitlib_state.regions[region].base;
        count(column_of(group * kitlib_state.region_count + region), offset, size, true);
    }
    u64 detail = atomicAdd(&kitlib_indices.used, 1);
    record(detail < kitlib_indices.details ? kitlib_indices.instructions + detail : site, site, check, region, offset);
    return false;
}
