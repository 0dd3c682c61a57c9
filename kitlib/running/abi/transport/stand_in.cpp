// Preloaded into a checked program in place of the CUDA runtime, the driver and cuBLAS. It decides nothing: each
// call and each fault goes to kitlib's process, which may have a few things done here before it answers. channel.py is
// the other end, and stand_in.py appends one line to this file for each of their functions.

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <initializer_list>
#include <tuple>
#include <type_traits>

#include <cuda.h>
#include <cuda_profiler_api.h>
#include <cuda_runtime_api.h>

#include "cublas.h"

namespace {

// ---- What goes over the socket.

struct Argument {
    uint16_t size;
    uint16_t is_signed;
    uint32_t pointee_size;  // 0 unless it points to a type of known size
    char bytes[32];
    uint64_t block_size;    // 0 unless it points to the start of a block that malloc gave
};

struct Request {
    char name[64];
    int32_t thread;
    int32_t depth;
    void *frames[64];
    Argument arguments[24];
};

enum class Action : uint64_t { RETURN, DISMISS, MAP, PROTECT, PRINT, CALL_BACK, ALLOCATE, LOOK_UP };

// A change to the protection of some pages. With a size of 0 there is none.
struct Protection {
    uint64_t address, size, flags;
};

struct Directive {
    Protection protection;  // made before the action
    Action action;
    uint64_t values[4];
    char text[1024];
};

enum class Remedy : uint64_t { NONE, RETRY, STEP };

// Harmless bytes of a guarded page, which may be touched some more times without asking. Any call ends it.
struct Permit {
    void *page, *start, *stop;
    uint64_t protection, writes, uses;
};

constexpr size_t PAGE_BYTES = 4096;
constexpr int NOT_CHECKED_STATUS = 2;
constexpr int FAULTS[] = {SIGSEGV, SIGBUS, SIGTRAP, SIGABRT, SIGFPE, SIGILL};
constexpr greg_t TRAP_FLAG = 0x100;    // of EFLAGS: the processor traps after one instruction
constexpr greg_t WRITE_FAULT = 0x2;    // of a page fault's error code

// It is recursive because a host callback, which runs inside a call, may fault or make a call.
pthread_mutex_t turn = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
int connection = -1;
uint64_t process_number;  // kitlib's; a forked child starts with its parent's
bool has_guarded_pages;
struct sigaction displaced[NSIG];
Permit permit;
thread_local Permit steps[32];  // one instruction may touch several pages
thread_local int step_depth;

template <typename T, typename = void> constexpr uint32_t pointee_size = 0;
template <typename T>
constexpr uint32_t pointee_size<T *, std::enable_if_t<std::is_object_v<T> && sizeof(T) != 0>> = sizeof(T);

// ---- What the program may come to call.

// Whether the program, or a library of its own, names a function that has this in its name.
bool mentions(const char *part) {
    return dl_iterate_phdr([](dl_phdr_info *file, size_t, void *part) {
        for (const char *library : {"/libkitlib.so", "/libcudart.so", "/libcuda.so", "/libcublas"})
            if (strstr(file->dlpi_name, library)) return 0;
        uint64_t names = 0, size = 0;
        for (const auto *header = file->dlpi_phdr; header < file->dlpi_phdr + file->dlpi_phnum; ++header) {
            if (header->p_type != PT_DYNAMIC) continue;
            for (auto *entry = (ElfW(Dyn) *)(file->dlpi_addr + header->p_vaddr); entry->d_tag; ++entry) {
                if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
                if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
            }
        }
        if (names < file->dlpi_addr) names += file->dlpi_addr;  // the loader leaves a read-only table as it is
        return (int)(size && memmem((void *)names, size, part, strlen((char *)part)));
    }, (void *)part);
}

bool may_add_nonblocking_streams() {
    for (const char *part : {"cudaStreamCreateWith", "cuStreamCreate", "GetProcAddress", "GetDriverEntryPoint"})
        if (mentions(part)) return true;
    return false;
}

// A program that registers memory gets blocks with pages of their own, so that all of a range can be guarded.
bool pads_blocks;
std::atomic<int> small_blocks_to_pad{1 << 14};
__attribute__((constructor)) void decide_on_padding() { pads_blocks = mentions("HostRegister"); }

bool is_padded(size_t size) {
    constexpr size_t ALWAYS_MAPPED_ALONE = 32 << 20, FILES_SMALLEST_BUFFER = 1024;
    if (!pads_blocks || !size || size > ALWAYS_MAPPED_ALONE) return false;
    return size >= FILES_SMALLEST_BUFFER || (small_blocks_to_pad > 0 && small_blocks_to_pad-- > 0);
}

void *own_pages(size_t size) { return memalign(PAGE_BYTES, (size + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES); }

// ---- The sizes of the host's blocks, by which kitlib can tell that a copy overruns one.

// An address's high bits are its tag, and with the others choose its entry. That holds the tag above the size, so it
// is one word and needs no lock. A block whose entry has been taken by a later one is only unknown.
constexpr int ALIGNMENT_BITS = 4, INDEX_BITS = 16, SIZE_BITS = 37;
std::atomic<uint64_t> blocks[1 << INDEX_BITS];

uint64_t tag_of(const void *block) { return (uint64_t)block >> (ALIGNMENT_BITS + INDEX_BITS); }

std::atomic<uint64_t> &entry_of(const void *block) {
    return blocks[((uint64_t)block >> ALIGNMENT_BITS ^ tag_of(block)) % (1 << INDEX_BITS)];
}

bool can_have_entry(const void *block) { return block && (uint64_t)block % (1 << ALIGNMENT_BITS) == 0; }

uint64_t size_of_block(const void *block) {
    uint64_t entry = entry_of(block).load(std::memory_order_relaxed);
    return can_have_entry(block) && entry >> SIZE_BITS == tag_of(block) ? entry % (1ull << SIZE_BITS) : 0;
}

void *remember(void *block, uint64_t size) {
    uint64_t entry = size >> SIZE_BITS ? 0 : tag_of(block) << SIZE_BITS | size;
    if (can_have_entry(block)) entry_of(block).store(entry, std::memory_order_relaxed);
    return block;
}

void forget(void *block) {
    if (size_of_block(block)) remember(block, 0);
}

template <typename T> Argument pack(T value) {
    static_assert(sizeof value <= sizeof Argument::bytes);
    Argument argument = {sizeof value, std::is_signed_v<T>, pointee_size<T>, {}};
    memcpy(argument.bytes, &value, sizeof value);
    if constexpr (std::is_same_v<T, void *> || std::is_same_v<T, const void *>)
        argument.block_size = size_of_block(value);
    return argument;
}

// ---- Calls.

void connect_to_kitlib();
void catch_faults();

[[noreturn]] void give_up(const char *why) {
    dprintf(STDERR_FILENO, "kitlib: %s\n", why);
    _exit(NOT_CHECKED_STATUS);
}

// Another thread may hold the stream's lock while it waits for its turn, and so cannot be waited for.
size_t print(const char *text, size_t size, FILE *stream) {
    bool is_locked = false;
    for (int tries = 0; tries < 100 && !(is_locked = !ftrylockfile(stream)); ++tries) usleep(100);
    size = fwrite_unlocked(text, 1, size, stream);
    if (is_locked) funlockfile(stream);
    return size;
}

uint64_t obey(const Directive &directive) {
    auto [first, second, third, fourth] = directive.values;
    switch (directive.action) {
    case Action::MAP: {  // `first` bytes to share with kitlib, in a file whose number goes to `second`
        int file = *(int *)second = memfd_create("kitlib", MFD_CLOEXEC);
        return ftruncate(file, first) ? -1 : (uint64_t)mmap(nullptr, first, PROT_NONE, MAP_SHARED, file, 0);
    }
    case Action::PRINT:
        return print(directive.text, second, first == STDERR_FILENO ? stderr : stdout);
    case Action::CALL_BACK:
        ((void (*)(uint64_t, uint64_t, uint64_t))first)(second, third, fourth);
        return 0;
    case Action::ALLOCATE:
        return (uint64_t)malloc(first);
    case Action::LOOK_UP:
        return (uint64_t)dlsym(RTLD_DEFAULT, (const char *)first);
    default:
        fflush_unlocked(stdout);
        _exit(NOT_CHECKED_STATUS);
    }
}

bool protect(const Protection &change) {
    if (!change.size) return true;
    // A test framework may have installed handlers of its own by now.
    if (change.flags != (PROT_READ | PROT_WRITE)) catch_faults();
    return !mprotect((void *)change.address, change.size, change.flags);
}

void tell(const Request &request) {
    if (send(connection, &request, sizeof request, MSG_NOSIGNAL) <= 0) give_up("the connection was lost");
}

uint64_t exchange(const Request &request) {
    tell(request);
    bool are_protected = true;
    for (;;) {
        Directive directive;
        if (recv(connection, &directive, sizeof directive, 0) <= 0) give_up("the connection was lost");
        are_protected &= protect(directive.protection);
        if (directive.action == Action::PROTECT) continue;  // kitlib does not wait for these
        if (directive.action != Action::RETURN) {
            tell({"done", 0, 0, {}, {pack(obey(directive))}});
        } else if (!are_protected) {
            tell({"kitlibCannotProtect"});
        } else {
            has_guarded_pages = directive.values[1];
            return directive.values[0];
        }
    }
}

uint64_t submit(const char *name, Request request) {
    int programs_errno = errno;
    sigset_t held, before;  // a handler of the program's must not start a call in the middle of this one
    sigfillset(&held);
    for (int signal : FAULTS) sigdelset(&held, signal);
    pthread_sigmask(SIG_BLOCK, &held, &before);
    pthread_mutex_lock(&turn);

    if (connection < 0) connect_to_kitlib();
    permit.uses = 0;
    strncpy(request.name, name, sizeof request.name - 1);
    request.thread = gettid();
    request.depth = backtrace(request.frames, std::extent_v<decltype(request.frames)>);
    uint64_t result = exchange(request);

    pthread_mutex_unlock(&turn);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    errno = programs_errno;
    return result;
}

template <typename... T> uint64_t call(const char *name, T... values) {
    return submit(name, {"", 0, 0, {}, {pack(values)...}});
}

// ---- The life of a process.

void forget_parents_connection() {
    close(connection);
    connection = -1;
    has_guarded_pages = false;
    turn = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

void report_exit(int status, void *) {
    if (connection >= 0) call("kitlibExit", status);
}

void connect_to_kitlib() {
    sockaddr_un address = {AF_UNIX, ""};
    strncpy(address.sun_path, getenv("KITLIB_SOCKET") ?: "", sizeof address.sun_path - 1);
    connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connect(connection, (sockaddr *)&address, sizeof address)) give_up("the program cannot reach kitlib");
    if (!process_number) {
        setvbuf(stdout, nullptr, _IOLBF, 0);  // so that a crash loses no finished line
        pthread_atfork(nullptr, nullptr, forget_parents_connection);
        on_exit(report_exit, nullptr);
        catch_faults();
    }
    static uint64_t scratch[8];  // where kitlib has results of its directives put
    process_number = call("kitlibStart", process_number, scratch, CUDART_VERSION, may_add_nonblocking_streams(),
                          pads_blocks);
}

// ---- Faults: a crash, or a touch of a page that kitlib guards while the device may be using it.

// Lets one instruction through. The turn is held until the trap that follows it, so no directive comes in between.
void start_step(greg_t *registers) {
    pthread_mutex_lock(&turn);
    steps[step_depth++] = permit;
    mprotect(permit.page, PAGE_BYTES, PROT_READ | PROT_WRITE);
    registers[REG_EFL] |= TRAP_FLAG;
}

void end_steps(greg_t *registers) {
    registers[REG_EFL] &= ~TRAP_FLAG;
    while (step_depth) {
        const Permit &step = steps[--step_depth];
        mprotect(step.page, PAGE_BYTES, step.protection);
        pthread_mutex_unlock(&turn);
    }
}

Remedy find_remedy(int signal, siginfo_t *fault, greg_t *registers) {
    bool writes = registers[REG_ERR] & WRITE_FAULT;
    bool is_permitted = signal == SIGSEGV && permit.start <= fault->si_addr && fault->si_addr < permit.stop;
    if (is_permitted && permit.writes == writes && permit.uses) {
        --permit.uses;
        return Remedy::STEP;
    }
    return (Remedy)call("kitlibFault", signal, fault->si_code, fault->si_addr, writes, registers, &permit);
}

void on_fault(int signal, siginfo_t *fault, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (signal == SIGTRAP && step_depth) return end_steps(registers);

    pthread_mutex_lock(&turn);
    Remedy remedy = find_remedy(signal, fault, registers);
    if (remedy == Remedy::STEP) start_step(registers);
    pthread_mutex_unlock(&turn);
    if (remedy == Remedy::NONE) {  // a faulting instruction will now fault again, as if kitlib were not here
        sigaction(signal, &displaced[signal], nullptr);
        if (fault->si_code <= 0 || signal == SIGTRAP) raise(signal);
    }
}

void catch_faults() {
    struct sigaction ours = {}, previous;
    ours.sa_sigaction = on_fault;
    ours.sa_flags = SA_SIGINFO | SA_NODEFER;
    for (int signal : FAULTS) {
        sigaction(signal, &ours, &previous);
        if (previous.sa_sigaction != on_fault) displaced[signal] = previous;
    }
}

// The system gives an error, not a fault, for a guarded page. So kitlib hears of file input and output beforehand.
void announce(const void *data, size_t size, bool writes) {
    if (has_guarded_pages) call("kitlibTouch", data, size, writes);
}

template <typename Function> struct Signature;
template <typename R, typename... P> struct Signature<R(P...)> {
    using Result = R;
    using Parameters = std::tuple<P...>;
};

}  // namespace

#define SYSTEMS(function) ((decltype(&function))dlsym(RTLD_NEXT, #function))

static struct {
    decltype(&::malloc) malloc;
    decltype(&::calloc) calloc;
    decltype(&::realloc) realloc;
    decltype(&::free) free;
} heap;

// An older dlsym allocates, and copes with being refused.
static bool find_heap() {
    static bool is_looking;
    if (!heap.free && !is_looking) {
        is_looking = true;
        heap = {SYSTEMS(malloc), SYSTEMS(calloc), SYSTEMS(realloc), SYSTEMS(free)};
    }
    return heap.free;
}

extern "C" {

void *malloc(size_t size) noexcept {
    return find_heap() ? remember(is_padded(size) ? own_pages(size) : heap.malloc(size), size) : nullptr;
}

void *calloc(size_t count, size_t size) noexcept {
    size_t bytes;
    if (!find_heap()) return nullptr;
    if (__builtin_mul_overflow(count, size, &bytes) || !is_padded(bytes)) return remember(heap.calloc(count, size), bytes);
    void *block = own_pages(bytes);
    return block ? remember(memset(block, 0, bytes), bytes) : nullptr;
}

void *realloc(void *block, size_t size) noexcept {
    forget(block);
    return find_heap() ? remember(heap.realloc(block, size), size) : nullptr;
}

void free(void *block) noexcept {
    forget(block);
    if (find_heap()) heap.free(block);
}

ssize_t read(int file, void *data, size_t size) {
    static auto real = SYSTEMS(read);
    announce(data, size, true);
    return real(file, data, size);
}

ssize_t write(int file, const void *data, size_t size) {
    static auto real = SYSTEMS(write);
    announce(data, size, false);
    return real(file, data, size);
}

size_t fread(void *data, size_t size, size_t count, FILE *file) {
    static auto real = SYSTEMS(fread);
    announce(data, size * count, true);
    return real(data, size, count, file);
}

size_t fwrite(const void *data, size_t size, size_t count, FILE *file) {
    static auto real = SYSTEMS(fwrite);
    announce(data, size * count, false);
    return real(data, size, count, file);
}

// What nvcc makes a program call. The toolkit declares these in headers under crt/, which only nvcc can include.
void **__cudaRegisterFatBinary(void *);
void __cudaRegisterFatBinaryEnd(void **);
void __cudaUnregisterFatBinary(void **);
void __cudaRegisterFunction(void **, const char *, char *, const char *);
void __cudaRegisterVar(void **, char *, char *, const char *);
void __cudaRegisterManagedVar(void **, void **, char *, const char *);
char __cudaInitModule(void **);
unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t);
cudaError_t __cudaPopCallConfiguration(dim3 *, dim3 *, size_t *, cudaStream_t *);
cudaError_t __cudaGetKernel(cudaKernel_t *, const void *);
cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void **, size_t, cudaStream_t);
}

// The types come from NVIDIA's own declaration, so the compiler refuses a function with too few or too many parameters.
#define RESULT(function) Signature<decltype(function)>::Result
#define PARAMETER(function, index) std::tuple_element_t<index, Signature<decltype(function)>::Parameters>

// A function that kitlib does not have. Its parameters do not matter, since the call never returns.
#define REFUSED(name)                     \
    int refused_##name() __asm__(#name);  \
    int refused_##name() { return call("kitlibMissing", (const char *)#name); }
