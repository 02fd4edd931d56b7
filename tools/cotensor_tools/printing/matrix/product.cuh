// The loops of a product. `S` holds the schedule's constants, and the lambdas are generated from the region:
// load(tile, step, to, ...) fills one stage, with the lefts and then the rights, one step deep;
// early(batch, top, left) is told of a strip long before finish(batch, part, top, left, first, second, slots) gets it.

namespace ct {

struct Tile { int batch, part, top, left; };

// Numbers the tiles, or the pairs of them that clusters take. The order runs down a band of rows, then along it,
// and back along the next band, so that tiles at work together share their operands in the cache.
template <class S> struct Tiles {
    using Count = typename S::Count;
    static constexpr int cluster = S::cluster_rows * S::cluster_cols;
    unsigned down, along;
    int steps, chain;
    Count count;

    CT_METHOD Tiles(int batches, int rows, int cols, int depth)
        : down((rows - 1) / (S::rows * S::cluster_rows) + 1), along((cols - 1) / (S::cols * S::cluster_cols) + 1),
          steps((depth - 1) / (S::deep * S::split) + 1),
          chain(S::chain ? ct_maximum_i32((int)(S::chain * ct_sqrt((float)depth)) / S::deep, 1) : steps),
          count((Count)batches * S::split * down * along) {}

    CT_METHOD Tile operator[](Count number) const {
        const Count each = (Count)down * along, outer = number / each, within = number % each;
        const unsigned band = within / ((Count)along * S::band), height = ct_minimum_i32(down - band * S::band, S::band);
        const Count place = within - (Count)band * along * S::band;
        const unsigned row = band * S::band + place % height, col = band % 2 ? along - 1 - place / height : place / height;
        const int rank = blockIdx.x % cluster;
        return {(int)(outer / S::split), (int)(outer % S::split), (int)(row * S::cluster_rows + rank % S::cluster_rows) * S::rows,
                (int)(col * S::cluster_cols + rank / S::cluster_rows) * S::cols};
    }
};

// Matrix units round their running sums towards zero, so the error of a long one grows in step with its length.
// This runs sweep(steps) for at most a chain of steps at a time, and adds up the results in memory.
template <class S, class Sum, int Strips, int Count, class Sweep>
CT_FN void in_chains(const Tiles<S> &tiles, Sum (&sums)[Strips][Count], Sweep sweep) {
    if constexpr (!S::chain) {
        sweep(tiles.steps, true);
    } else {
        volatile Sum aside[Strips * Count];
        const int hidden = tiles.steps >> 31;  // Zero, but the compiler cannot then keep `aside` in registers.
        for (int done = 0;; done += tiles.chain) {
            const bool last = done + tiles.chain >= tiles.steps;
            sweep(last ? tiles.steps - done : tiles.chain, last);
            if (done) {
#pragma unroll
                for (int i = 0; i < Strips * Count; ++i) sums[i / Count][i % Count] += aside[hidden + i];
            }
            if (last) break;
#pragma unroll
            for (int i = 0; i < Strips * Count; ++i) aside[hidden + i] = sums[i / Count][i % Count];
        }
    }
}

// A warp has `Strips` strips for each left. Each holds `Cols` columns of every right.
template <class S, int Strips, int Cols, class Sums, class Finish, class Way>
CT_FN void finish_strips(const Tile &tile, int top, int spacing, int left, Sums &sums, Finish finish, Way &slots) {
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip) {
        const auto *second = S::lefts == 2 ? sums[(S::lefts - 1) * Strips + strip] : sums[strip] + (S::rights - 1) * Cols / 2;
        if (top + strip * spacing < S::rows) finish(tile.batch, tile.part, tile.top + top + strip * spacing, tile.left + left, sums[strip], second, slots);
    }
}

// One stage's share of a warp's strips. Without a matrix unit for f32, each lane works out its own sums.
// The copies for a later stage start once the matrix units have work.
template <class S, int Strips, int Cols, class Sums, class Fetch>
CT_FN void multiply_stage(Sums &sums, unsigned stage, int top, int left, Fetch fetch) {
    constexpr int tall = S::lefts * Strips, wide = S::rights * Cols;
    using Left = typename S::Left;
    using Right = typename S::Right;
    constexpr int left_bytes = S::rows * S::deep * sizeof(Left), right_bytes = S::cols * S::deep * sizeof(Right);
    const auto lefts = [&](int strip) CT_INLINE { return stage + strip / Strips * left_bytes; };
    const auto rights = [&](int col) CT_INLINE { return stage + (S::lefts * left_bytes + col / Cols * right_bytes); };
    if constexpr (S::factor == f32) {
        fetch();
#pragma unroll 2
        for (int byte = 0; byte < line_bytes; byte += 16) {
            Vector<float, 4> a[2 * tall];
#pragma unroll
            for (int i = 0; i < 2 * tall; ++i)
                a[i] = shared_as<Vector<float, 4>>(lefts(i / 2) + swizzled(top + i / 2 % Strips * 16 + strip_row(i), byte));
#pragma unroll
            for (int j = 0; j < wide / 4; ++j) {
                const auto b = shared_as<Vector<float, 4>>(rights(j / 2 * 8) + swizzled(left + strip_col(j / 2 * 2 % (Cols / 4)) + j % 2, byte));
#pragma unroll
                for (int n = 0; n < 8 * tall; ++n) {
                    const int i = n % (2 * tall), k = n / (2 * tall);
                    sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2] += a[i][k] * b[k];
                }
            }
        }
    } else {
        const auto rounded = [](unsigned *r) CT_INLINE {
#pragma unroll
            for (int i = 0; i < 4; ++i)
                if constexpr (S::factor == tf32) r[i] = round_to_tf32(r[i]);
        };
#pragma unroll
        for (int k = 0; k < (S::factor == bf16 || S::factor == f16 ? S::deep / 16 : 4); ++k) {
            unsigned a[tall][4], b[4];
#pragma unroll
            for (int strip = 0; strip < tall; ++strip)
                load_operand<S::factor, Left, S::rows, S::turned_left, false>(a[strip], lefts(strip), top + strip % Strips * 16, k), rounded(a[strip]);
#pragma unroll
            for (int col = 0; col < wide; col += 16) {
                load_operand<S::factor, Right, S::cols, S::turned_right, true>(b, rights(col), left + col % Cols, k), rounded(b);
#pragma unroll
                for (int strip = 0; strip < tall; ++strip)
                    mma<S::factor>(sums[strip] + col / 2, a[strip], b), mma<S::factor>(sums[strip] + col / 2 + 4, a[strip], b + 2);
            }
            if (k == 0) fetch();
        }
    }
}

template <class S, class Load, class Early, class Finish>
CT_FN void portable_product(const Tiles<S> &tiles, Load load, Early early, Finish finish) {
    constexpr int strips = S::strips, cols = S::strip_cols, warps_along = S::cols / cols;
    const int warp = warp_number(), top = warp / warps_along * strips * 16, left = warp % warps_along * cols;
    for (typename S::Count number = blockIdx.x; number < tiles.count; number += gridDim.x) {
        const Tile tile = tiles[number];
        int loaded = 0, filling = 0, reading = 0;
        const auto fetch = [&]() CT_INLINE {
            if (loaded < tiles.steps) load(tile, tile.part * tiles.steps + loaded++, filling * S::stage_bytes);
            commit_copies();
            if (++filling == S::stages) filling = 0;
        };
#pragma unroll 1
        for (int ahead = 1; ahead < S::stages; ++ahead) fetch();
        for (int strip = 0; strip < strips; ++strip) early(tile.batch, tile.top + top + 16 * strip, tile.left + left);
        typename S::Sum sums[S::lefts * strips][S::rights * cols / 2];
        in_chains(tiles, sums, [&](int steps, bool) CT_INLINE {
#pragma unroll
            for (int i = 0; i < S::lefts * strips * S::rights * cols / 2; ++i) sums[i % (S::lefts * strips)][i / (S::lefts * strips)] = 0;
#pragma unroll 1
            for (; steps; --steps) {
                wait_for_commits<S::stages - 2>();
                __syncthreads();
                multiply_stage<S, strips, cols>(sums, reading * S::stage_bytes, top, left, fetch);
                if (++reading == S::stages) reading = 0;
            }
        });
        __syncthreads();  // The slots lie where the stages were.
        Slots<1, false> slots{(unsigned)warp * slot_bytes};
        finish_strips<S, strips, cols>(tile, top, 16, left, sums, finish, slots);
        __syncthreads();
    }
}

// Warpgroups share each tile's rows. With S::overlap, two take tiles in turn, and each finishes while the other multiplies.
template <class S, class Load, class Early, class Finish>
CT_FN void hopper_product(const Tiles<S> &tiles, Load load, Early early, Finish finish) {
    constexpr int cluster = Tiles<S>::cluster, strips = S::strips, panel = 64 * line_bytes, turns = S::overlap ? 2 : 1;
    constexpr unsigned slots_at = S::stages * S::stage_bytes, turns_at = slots_at + 4 * S::groups * S::slots * slot_bytes;
    Ring<S::stages, 4 * S::groups / turns, cluster> ring{turns_at + 16};
    if (threadIdx.x == 0) ring.make(), make_barrier(turns_at, 4), make_barrier(turns_at + 8, 4), publish_barriers();
    if constexpr (cluster > 1) cluster_sync();
    else __syncthreads();
    const unsigned first = blockIdx.x / cluster, stride = gridDim.x / cluster;

    specialise<S::groups>([&]() CT_INLINE {
        for (typename S::Count number = first; number < tiles.count; number += stride) {
            const Tile tile = tiles[number];
#pragma unroll 1
            for (int step = 0; step < tiles.steps; ++step) {
                const int stage = ring.claim(S::stage_bytes);
                load(tile, tile.part * tiles.steps + step, stage * S::stage_bytes, ring.full(stage));
            }
        }
        ring.close();
    }, [&](int warp) CT_INLINE {
        const int group = warp / 4, top = S::overlap ? 0 : group * strips * 64, late = S::overlap ? group : 0;
        Slots<S::slots, S::boxes> slots{slots_at + warp * S::slots * slot_bytes};
        const unsigned long long lefts = describe(top * line_bytes, panel), rights = describe(S::lefts * S::rows * line_bytes, panel);
        int turn = late ^ 1;
        ring.skip(late * tiles.steps);
        for (typename S::Count number = first + late * stride; number < tiles.count; number += turns * stride) {
            const Tile tile = tiles[number];
            for (int strip = 0; strip < strips; ++strip) early(tile.batch, tile.top + top + 64 * strip + warp % 4 * 16, tile.left);
            if constexpr (S::overlap) wait_for_phase(turns_at + 8 * group, turn), turn ^= 1;
            typename S::Sum sums[S::lefts * strips][S::rights * S::cols / 2];
            in_chains(tiles, sums, [&](int steps, bool last) CT_INLINE {
                int previous = 0;
#pragma unroll 1
                for (int step = 0; step < steps; ++step) {
                    const int stage = ring.receive();
                    begin_products();
#pragma unroll
                    for (int n = 0; n < 4 * S::lefts * strips; ++n) {
                        const int k = n / (S::lefts * strips), strip = n % (S::lefts * strips), moved = stage * (S::stage_bytes / 16);
                        const int line = strip / strips * S::rows + strip % strips * 64;
                        wgmma<S::factor, S::rights * S::cols, S::turned_left, S::turned_right>(
                            sums[strip], lefts + (moved + line * 8 + k * (S::turned_left ? 128 : 2)),
                            rights + (moved + k * (S::turned_right ? 128 : 2)), step || k);
                    }
                    commit_products();
                    wait_for_products<1>();
                    if (step) ring.release(previous);
                    previous = stage;
                }
                if (S::overlap && last && lane_number() == 0) arrive(turns_at + 8 * (group ^ 1));
                wait_for_products<0>();
                pin(sums);
                ring.release(previous);
            });
            if constexpr (S::overlap) ring.skip(tiles.steps);
            finish_strips<S, strips, S::cols>(tile, top + warp % 4 * 16, 64, 0, sums, finish, slots);
        }
        slots.close();
    });
}

// The parts of a split product meet in scratch, in squares of 16 by 16 that keep the order of a strip.
template <class S> struct Parts {
    static constexpr int sums = S::lefts * S::rights;
    typename S::Sum *memory;
    int batches, rows, cols;

    CT_METHOD typename S::Sum *at(long long square, int part, int sum) const {
        return memory + ((square * S::split + part) * sums + sum) * 256 + lane_number() * 4;
    }
    CT_METHOD unsigned down() const { return (rows + 15) / 16; }
    CT_METHOD unsigned along() const { return (cols + 15) / 16; }

    template <class Sum> CT_METHOD void leave(int batch, int part, int top, int left, const Sum *first, const Sum *second) const {
        const long long square = ((long long)batch * down() + top / 16) * along() + left / 16;
#pragma unroll
        for (int n = 0; n < S::strip_cols / 8 * sums; ++n) {
            const int half = n / sums, sum = n % sums;
            if (top < rows && left + half / 2 * 16 < cols) store<4>(at(square + half / 2, part, sum) + half % 2 * 128, (sum ? second : first) + 4 * half);
        }
    }

    template <int Warps, class Finish> CT_METHOD void join(Finish finish) const {
        Slots<1, false> slots{(unsigned)warp_number() * slot_bytes};
        const long long squares = (long long)batches * down() * along();
        for (long long square = (long long)blockIdx.x * Warps + warp_number(); square < squares; square += (long long)gridDim.x * Warps) {
            typename S::Sum totals[sums][8] = {};
#pragma unroll 8
            for (int part = 0; part < S::split; ++part) {
#pragma unroll
                for (int n = 0; n < 2 * sums; ++n) {
                    const auto values = load<4>(at(square, part, n / 2) + n % 2 * 128);
#pragma unroll
                    for (int l = 0; l < 4; ++l) totals[n / 2][n % 2 * 4 + l] += values[l];
                }
            }
            const long long strip = square / along();
            finish(strip / down(), 0, strip % down() * 16, square % along() * 16, totals[0], totals[sums - 1], slots);
        }
    }
};

}  // namespace ct
