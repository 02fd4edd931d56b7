// The scheduler of cuda_on_host.h. It is compiled once, and every emulated kernel is linked against it.

#include <setjmp.h>
#include <ucontext.h>

#include <vector>

#include "matrix_on_host.h"

Coordinate threadIdx, blockIdx, gridDim;

namespace host {

struct Barrier { unsigned waiting = 0, generation = 0; };
constexpr size_t stack_bytes = 64 << 10;
constexpr unsigned max_fibers = 16 * 1024;
struct Fiber { jmp_buf place; const Barrier *barrier; unsigned generation; bool finished, idle; };
static Fiber fibers[max_fibers];
static jmp_buf scheduler;
static std::vector<Barrier> warp_barriers, block_barriers;
static Barrier cluster_barrier;
static std::vector<unsigned> mailboxes;
static std::vector<std::vector<uint4>> shared;
static void (*kernel)(void *);
static void *arguments;
static unsigned current, block_size, cluster_threads, unfinished;
const long long *spans;
static int faults;
unsigned long long progress;

// Not swapcontext, which makes a system call at every switch.
static void leave(jmp_buf from, jmp_buf to) { if (!_setjmp(from)) _longjmp(to, 1); }

static void wait(Barrier &barrier, unsigned parties) {
    Fiber &fiber = fibers[current];
    fiber.barrier = &barrier, fiber.generation = barrier.generation;
    if (++barrier.waiting == parties) barrier.waiting = 0, ++barrier.generation;
    else leave(fiber.place, scheduler);
    fiber.barrier = nullptr;
}

// Each fiber is made once, and runs the kernel again whenever it is resumed after finishing.
static unsigned made;
static void make_fibers() {
    for (; made < cluster_threads; ++made) {
        fibers[made] = {};
        ucontext_t start;
        getcontext(&start);
        start.uc_stack.ss_sp = malloc(stack_bytes), start.uc_stack.ss_size = stack_bytes, start.uc_link = nullptr;
        makecontext(&start, [] {
            for (Fiber &fiber = fibers[made];; fiber.finished = true, --unfinished) leave(fiber.place, scheduler), kernel(arguments);
        }, 0);
        if (!_setjmp(scheduler)) setcontext(&start);
    }
}

bool allowed(const void *address, long long bytes) {
    const long long at = (long long)address;
    for (const long long *span = spans; *span; span += 2)
        if (span[0] <= at && at + bytes <= span[1] && at % bytes == 0) return true;
    return ++faults, false;
}

static unsigned uses[128];
void note(const void *address, Use use) {
    const long long at = (long long)address;
    for (const long long *span = spans; span[0] && span[2]; span += 2)  // the last is scratch
        if (span[0] <= at && at < span[1]) faults += (uses[(span - spans) / 2] |= use) == (read_only | written);
}

int launch(unsigned blocks, unsigned threads, unsigned cluster, size_t shared_bytes, void (*body)(void *), void *with) {
    const unsigned count = cluster_threads = threads * cluster;
    if (count > max_fibers) return 1;
    make_fibers();
    memset(uses, 0, sizeof uses);
    kernel = body, arguments = with, cluster_barrier = {};
    block_size = threads, gridDim.x = blocks, faults = blocks % cluster;
    mailboxes.resize(count), warp_barriers.assign(count / 32, {}), block_barriers.assign(cluster, {});
    for (unsigned first = 0; first < blocks; first += cluster) {
        shared.assign(cluster, std::vector<uint4>(shared_bytes / 16 + 4, uint4{~0u, ~0u, ~0u, ~0u}));
        for (unfinished = 0; unfinished < count; ++unfinished) fibers[unfinished].finished = false;
        clear_matrix_state(count);
        for (int idle_rounds = 0; unfinished; ++idle_rounds) {
            if (idle_rounds > 2) return made = 0, faults + 1;  // The stuck fibers are abandoned.
            for (unsigned warp = 0, before; warp < count / 32; warp += warp_barriers[warp].generation == before) {
                before = warp_barriers[warp].generation;
                for (current = warp * 32; current < warp * 32 + 32; ++current) {
                    Fiber &fiber = fibers[current];
                    if (fiber.finished || (fiber.barrier && fiber.barrier->generation == fiber.generation)) continue;
                    threadIdx.x = current % threads, blockIdx.x = first + current / threads;
                    const bool was_idle = fiber.idle;
                    const unsigned long long known = progress;
                    leave(scheduler, fiber.place);
                    if (!was_idle || !fiber.idle || progress != known) idle_rounds = 0;
                }
            }
        }
        for (auto &memory : shared) faults += memory[shared_bytes / 16].x != ~0u;
    }
    return faults;
}

char *shared_of(unsigned rank) { return (char *)shared[rank].data(); }
char *own_shared() { return shared_of(current / block_size); }
void wait_for_block() { wait(block_barriers[current / block_size], block_size); }
void wait_for_warp() { wait(warp_barriers[current / 32], 32); }
unsigned own_thread() { return current; }
unsigned own_rank() { return current / block_size; }
void fault() { ++faults; }

void yield() {
    Fiber &fiber = fibers[current];
    fiber.idle = true, leave(fiber.place, scheduler), fiber.idle = false;
}

void wait_for_cluster() { wait(cluster_barrier, cluster_threads); }

unsigned exchange(unsigned word, int distance) {
    mailboxes[current] = word;
    wait(warp_barriers[current / 32], 32);
    word = mailboxes[current ^ distance];
    wait(warp_barriers[current / 32], 32);
    return word;
}

}  // namespace host
