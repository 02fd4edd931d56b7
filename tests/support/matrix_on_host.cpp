// The matrix units and the copy engine of matrix_on_host.h, written from the layouts in the PTX manual.

#include <deque>
#include <functional>
#include <vector>

#include "matrix_on_host.h"

namespace host {

using Work = std::vector<std::function<void()>>;
struct Thread { Work open[3]; std::deque<Work> committed[3]; unsigned words[6]; };
struct Phases { short expected, missing; int bytes : 31; unsigned parity : 1; };
struct Turn { unsigned arrived, generation; };
static std::vector<Thread> threads;
static Turn turns[4];

void clear_matrix_state(unsigned count) { threads.assign(count, {}), memset(turns, 0, sizeof turns); }
static Thread &self() { return threads[own_thread()]; }
static int lane() { return own_thread() % 32; }
static unsigned *words_of(int other) { return threads[own_thread() / 32 * 32 + other].words; }
static unsigned swizzle(unsigned at, unsigned line = 128) { return at ^ (at >> 7 & (line / 16 - 1)) << 4; }

void commit(Queue queue) { self().committed[queue].push_back(std::move(self().open[queue])), self().open[queue].clear(); }

void complete(Queue queue, int pending) {
    for (auto &groups = self().committed[queue]; (int)groups.size() > pending; groups.pop_front())
        for (auto &work : groups.front()) work();
}

static void share(const unsigned *first, int count, const unsigned *second = nullptr) {
    wait_for_warp();
    memcpy(self().words, first, 4 * count);
    if (second) memcpy(self().words + count, second, 8);
    wait_for_warp();
}

void load_matrices(unsigned *r, unsigned line, bool turned) {
    if (line % 16) fault();
    share(&line, 1);
    for (int m = 0; m < 4; ++m) {
        const auto at = [&](int row, int col) { return (unsigned)((unsigned short *)(ct_shared + *words_of(8 * m + row)))[col]; };
        const int row = lane() / 4, col = lane() % 4 * 2;
        r[m] = turned ? at(col, row) | at(col + 1, row) << 16 : at(row, col) | at(row, col + 1) << 16;
    }
}

struct Line { unsigned words[8]; };

static double element(ct::Factor factor, const Line &line, int k) {
    if (factor == ct::i8) return ((const signed char *)line.words)[k];
    if (factor == ct::tf32) return __uint_as_float(line.words[k] & ~0x1fffu);
    const unsigned short bits = ((const unsigned short *)line.words)[k];
    return factor == ct::bf16 ? __uint_as_float(bits << 16) : ct::unpack_f16(bits);
}

// Like the hardware, it rounds the running sum towards zero.
static void add_product(ct::Factor factor, void *sums, int number, const Line &a, const Line &b, bool adds) {
    double total = !adds ? 0 : factor == ct::i8 ? (double)((int *)sums)[number] : ((float *)sums)[number];
    for (int k = 0; k < (factor == ct::i8 ? 32 : factor == ct::tf32 ? 8 : 16); ++k) total += element(factor, a, k) * element(factor, b, k);
    if (factor == ct::i8) ((int *)sums)[number] = (long long)total;
    else ((float *)sums)[number] = std::isfinite((float)total) && fabs((float)total) > fabs(total) ? nextafterf(total, 0) : total;
}

static Line from_lanes(int group, int low, int high) {
    Line line;
    for (int i = 0; i < 8; ++i) line.words[i] = words_of(4 * group + i % 4)[i < 4 ? low : high];
    return line;
}

void mma(ct::Factor factor, void *d, const unsigned *a, const unsigned *b) {
    share(a, 4, b);
    for (int n = 0; n < 4; ++n) add_product(factor, d, n, from_lanes(lane() / 4, n / 2, n / 2 + 2), from_lanes(lane() % 4 * 2 + n % 2, 4, 5), true);
}

static Line described(unsigned long long description, bool turned, int number) {
    const unsigned start = (description & 0x3fff) * 16, panel = (description >> 16 & 0x3fff) * 16;
    const char *shared = ct_shared;
    Line line;
    for (int k = 0; k < 16; ++k) {
        const unsigned at = turned ? number / 64 * panel + k * 128 + number % 64 * 2 : number * 128 + 2 * k;
        memcpy((char *)line.words + 2 * k, shared + swizzle(start + at), 2);
    }
    return line;
}

void wgmma(const Product &p) {
    self().open[products].push_back([p] {
        if (p.registers) share(p.registers, 4);
        Line lefts[2];
        for (int h = 0; h < 2; ++h)
            lefts[h] = p.registers ? from_lanes(lane() / 4, h, h + 2) : described(p.left, p.turned_left, threadIdx.x % 128 / 32 * 16 + lane() / 4 + 8 * h);
        for (int n = 0; n < p.cols / 4; ++n) {
            const Line right = described(p.right, p.turned_right, n / 2 * 8 + lane() % 4 * 2 + n % 2);
            for (int h = 0; h < 2; ++h) add_product(p.factor, p.sums, n / 2 * 4 + 2 * h + n % 2, lefts[h], right, p.adds);
        }
    });
}

void count_on(unsigned rank, unsigned at, int arrivals, int bytes) {
    Phases &barrier = *(Phases *)(shared_of(rank) + at);
    barrier.missing -= arrivals, barrier.bytes += bytes, ++progress;
    if (barrier.missing < 0) fault();
    if (!barrier.missing && !barrier.bytes) barrier.missing = barrier.expected, barrier.parity ^= 1;
}

template <class Move> static void each_element(const ct::Map &map, unsigned at, int x, int y, int z, Move move) {
    const long long size = map.element_bytes, line = map.box[0] * size;
    if (at % (8 * line) || map.address % 16 || map.strides[0] % 16 || map.strides[1] % 16 || map.box[1] > 256) fault();
    for (long long j = 0; j < map.box[1]; ++j)
        for (long long i = 0; i < map.box[0]; ++i) {
            char *const place = (char *)map.address + z * map.strides[1] + (y + j) * map.strides[0] + (x + i) * size;
            const bool inside = x + i < map.extents[0] && y + j < map.extents[1] && z < map.extents[2];
            move(swizzle(at + j * line + i * size, line), inside && allowed(place, size) ? place : nullptr);
        }
}

void load_box(unsigned rank, unsigned to, const ct::Map &map, int x, int y, int z, unsigned barrier) {
    each_element(map, to, x, y, z, [&](unsigned at, const char *from) {
        char *const place = shared_of(rank) + at;
        from ? memcpy(place, from, map.element_bytes) : memset(place, 0, map.element_bytes);
        if (map.rounds_to_tf32) *(unsigned *)place = ct::round_to_tf32(*(unsigned *)place);
    });
    count_on(rank, barrier, 0, -map.box[0] * map.box[1] * map.element_bytes);
}

}  // namespace host

using namespace host;

void ct::copy_or_clear(unsigned to, const void *from, int bytes) {
    if (to % 16 || (long long)from % 16) fault();
    self().open[copies].push_back([=] {
        for (int i = 0; i < 16; ++i) ct_shared[to + i] = i < bytes ? __ldg((const char *)from + i) : 0;
    });
}

void ct::store_box(unsigned from, const Map &map, int x, int y, int z) {
    self().open[boxes].push_back([=] {
        each_element(map, from, x, y, z, [&](unsigned at, char *to) { if (to) memcpy(to, ct_shared + at, map.element_bytes); });
    });
}

void ct::make_barrier(unsigned at, int arrivals) { *(Phases *)(ct_shared + at) = {(short)arrivals, (short)arrivals, 0, 0}; }

void ct::wait_for_phase(unsigned at, int parity) {
    while (((Phases *)(ct_shared + at))->parity == parity) yield();
}

void ct::pass_turn(int group) {
    if (++progress, ++turns[group].arrived == 256) turns[group].arrived = 0, ++turns[group].generation;
}

void ct::wait_for_turn(int group) {
    const unsigned generation = turns[group].generation;
    for (pass_turn(group); turns[group].generation == generation;) yield();
}
