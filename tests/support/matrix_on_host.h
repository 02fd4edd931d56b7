// Stands in for matrix/intrinsics.cuh. What a GPU does in the background happens here as awkwardly as it may:
// cp.async, wgmma and stored boxes take effect only when they are waited for, and loaded boxes land at once.

#pragma once

#include "cuda_on_host.h"

#define CT_INLINE

namespace ct {

enum Factor { bf16, f16, tf32, f32, i8 };
struct Map { long long address, element_bytes, extents[3], strides[2], box[2], rounds_to_tf32; };

}  // namespace ct

namespace host {

enum Queue { copies, boxes, products };
struct Product { ct::Factor factor; int cols; bool turned_left, turned_right; void *sums; const unsigned *registers; unsigned long long left, right; int adds; };

extern unsigned long long progress;
void clear_matrix_state(unsigned threads);
void commit(Queue queue);
void complete(Queue queue, int pending);
void load_matrices(unsigned *r, unsigned line, bool turned);
void mma(ct::Factor factor, void *d, const unsigned *a, const unsigned *b);
void wgmma(const Product &product);
void count_on(unsigned rank, unsigned barrier, int arrivals, int bytes);
void load_box(unsigned rank, unsigned to, const ct::Map &map, int x, int y, int z, unsigned barrier);

}  // namespace host

namespace ct {

void copy_or_clear(unsigned to, const void *from, int bytes);
void make_barrier(unsigned at, int arrivals);
void wait_for_phase(unsigned at, int parity);
void wait_for_turn(int group);
void pass_turn(int group);
void store_box(unsigned from, const Map &map, int x, int y, int z);

static int warp_number() { return threadIdx.x / 32; }
static bool elected() { return threadIdx.x % 32 == 0; }
static unsigned round_to_tf32(unsigned bits) { return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fffffff : (bits + 0x1000) & ~0x1fffu; }
template <Factor F, int Byte> unsigned widen_i8(unsigned low, unsigned high) {
    return (F == bf16 ? pack_bf16 : pack_f16)((signed char)low, (signed char)(high >> 8 * Byte));
}
static void commit_copies() { host::commit(host::copies); }
static void commit_boxes() { host::commit(host::boxes); }
static void commit_products() { host::commit(host::products); }
template <int Pending> void wait_for_commits() { host::complete(host::copies, Pending); }
template <int Pending> void wait_for_boxes() { host::complete(host::boxes, Pending); }
template <int Pending> void wait_for_products() { host::complete(host::products, Pending), __syncwarp(); }
template <bool Turned> void load_matrices(unsigned *r, unsigned line) { host::load_matrices(r, line, Turned); }
template <Factor F> void mma(void *d, const unsigned *a, const unsigned *b) { host::mma(F, d, a, b); }
static void arrive(unsigned at) { host::count_on(host::own_rank(), at, 1, 0); }
static void arrive_expecting(unsigned at, int bytes) { host::count_on(host::own_rank(), at, 1, bytes); }
static void arrive_in_block(unsigned at, int rank) { host::count_on(rank, at, 1, 0); }

template <bool Both> void load_box(unsigned to, const Map &map, int x, int y, int z, unsigned barrier) {
    for (int other = 0; other <= Both; ++other) host::load_box(host::own_rank() ^ other, to, map, x, y, z, barrier);
}

static unsigned long long describe(unsigned at, unsigned panel_bytes) { return panel_bytes / 16 << 16 | at / 16; }
template <Factor F, int Cols, bool TurnedLeft, bool TurnedRight> void wgmma(void *d, unsigned long long a, unsigned long long b, int adds) {
    host::wgmma({F, Cols, TurnedLeft, TurnedRight, d, nullptr, a, b, adds});
}
template <Factor F, int Cols, bool TurnedLeft, bool TurnedRight> void wgmma(void *d, const unsigned *a, unsigned long long b, int adds) {
    host::wgmma({F, Cols, TurnedLeft, TurnedRight, d, a, 0, b, adds});
}

template <int Count> void give_registers() {}
template <int Count> void take_registers() {}
static void publish_barriers() {}
static void publish_shared() {}
static void prefetch_map(const Map &) {}
static void begin_products() { __syncwarp(); }
static void pin(float &) {}
static void pin(int &) {}
static void pin(unsigned &) {}

}  // namespace ct
