// Tiles in shared memory, and the way out for results.
//
// A tile is lines of 128 bytes, swizzled as the copy engine does it. Usually a line is one row or column, running
// along the depth. In a turned tile a line is one place in the depth, and the rows or columns that fill it form a panel.
//
// Sums are held in strips. A warp's strip is 16 rows, and value 2 i + l of a lane is at strip_row(i), strip_col(i) + l.

namespace ct {

constexpr int line_bytes = 128, slot_bytes = 16 * line_bytes;

CT_FN int lane_number() { return threadIdx.x % 32; }
CT_FN int strip_row(int i) { return lane_number() / 4 + i % 2 * 8; }
CT_FN int strip_col(int i) { return lane_number() % 4 * 2 + i / 2 * 8; }

template <int Line = line_bytes> CT_FN unsigned swizzled(unsigned line, unsigned byte) {
    return line * Line + (byte ^ line * Line / 128 % (Line / 16) * 16);
}

template <class T> CT_FN T &shared_as(unsigned at) { return *(T *)(ct_shared + at); }

template <class T, int Count> CT_FN void pin(T (&values)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) pin(values[i]);
}

// The block copies `Lines` lines from element x of line y of a plane. What lies outside it reads as zero.
// `Whole` says that lines end on a multiple of 16 bytes.
template <int Lines, int Threads, bool Whole, class T>
CT_FN void copy_lines(unsigned to, const T *plane, long long pitch, int length, int lines, int x, int y) {
    const int byte = threadIdx.x % 8 * 16, first = threadIdx.x / 8;
    x += byte / (int)sizeof(T);
    const int bytes = Whole ? 16 : ct_minimum_i32(length - x, 16 / sizeof(T)) * sizeof(T), left = x < length ? lines - y - first : 0;
    const T *const from = plane + ((y + first) * pitch + x);
#pragma unroll
    for (int line = 0; line < Lines; line += Threads / 8) {
        if (Lines % (Threads / 8) == 0 || first + line < Lines)
            copy_or_clear(to + line / 8 * 8 * line_bytes + swizzled(first + line % 8, byte), from + line * pitch, line < left ? bytes : 0);
    }
}

// The block copies `Lines` lines, 16 bytes at a time, from place(line, byte, kept). They are zero unless it sets `kept`.
template <int Lines, int Threads, class Place> CT_FN void copy_runs(unsigned to, Place place) {
    const int byte = threadIdx.x % 8 * 16, first = threadIdx.x / 8;
#pragma unroll
    for (int line = 0; line < Lines; line += Threads / 8) {
        if (Lines % (Threads / 8) == 0 || first + line < Lines) {
            bool kept;
            const void *const from = place(first + line, byte, kept);
            copy_or_clear(to + line / 8 * 8 * line_bytes + swizzled(first + line % 8, byte), from, kept ? 16 : 0);
        }
    }
}

// The block fills `Lines` lines with make(line, byte), 16 bytes at a time. `Across` gives neighbours different lines.
template <int Lines, int Threads, bool Across, class Make> CT_FN void gather_lines(unsigned to, Make make) {
#pragma unroll 2
    for (int first = 0; first < Lines * 8; first += Threads) {
        const unsigned number = first + threadIdx.x, line = Across ? number % Lines : number / 8;
        const unsigned byte = (Across ? number / Lines : number % 8) * 16;
        if (Lines * 8 % Threads == 0 || number < Lines * 8) shared_as<uint4>(to + swizzled(line, byte)) = join<uint4>(make(line, byte).words);
    }
}

// Where a warp lays out a piece of a strip in rows, so that it leaves in long runs. `Engine`: some leave as boxes.
template <int Count, bool Engine> struct Slots {
    unsigned first, turn = 0;

    template <class T, int Cols, class Value> CT_METHOD unsigned fill(const Value *values) {
        const unsigned slot = first + turn++ % Count * slot_bytes;
        if constexpr (Engine) if (elected()) wait_for_boxes<Count - 1>();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < Cols / 4; ++i) {
            using Pair = typename Unit<2 * sizeof(T)>::type;
            const unsigned at = slot + swizzled<Cols * sizeof(T)>(strip_row(i), strip_col(i) * sizeof(T));
            shared_as<Pair>(at) = join<Pair>(pack<T, 2>(values + 2 * i).words);
        }
        return slot;
    }

    template <class T, int Cols, class Value> CT_METHOD void as_box(const Value *values, const Map &map, int x, int y, int z) {
        const unsigned slot = fill<T, Cols>(values);
        publish_shared();
        __syncwarp();
        if (elected()) store_box(slot, map, x, y, z), commit_boxes();
    }

    // Runs of `Lanes` go to place(row, col) if inside(row, col). `Across` gives neighbours different rows.
    template <class T, int Cols, int Lanes, bool Across, class Value, class Inside, class Place>
    CT_METHOD void as_runs(const Value *values, Inside inside, Place place) {
        using Run = typename Unit<Lanes * sizeof(T)>::type;
        constexpr int runs = Cols / Lanes;
        const unsigned slot = fill<T, Cols>(values);
        __syncwarp();
#pragma unroll 4
        for (int number = lane_number(); number < 16 * runs; number += 32) {
            const int row = Across ? number % 16 : number / runs, col = (Across ? number / 16 : number % runs) * Lanes;
            const Run run = shared_as<Run>(slot + swizzled<Cols * sizeof(T)>(row, col * sizeof(T)));
            if (inside(row, col)) __stwb((Run *)place(row, col), run);
        }
        if constexpr (Engine) if (elected()) commit_boxes();
    }

    CT_METHOD void close() {
        if constexpr (Engine) if (elected()) wait_for_boxes<0>();
    }
};

// 16 lines of a tile, from `first`, as the left or the right of mma at step `k`. Each step is 32 bytes deep.
template <bool Turned, bool Right> CT_FN void load_fragment(unsigned *r, unsigned tile, int first, int k, int panel_bytes) {
    const int lane = lane_number(), side = (Right ? lane / 16 : lane / 8 % 2), deep = (Right ? lane / 8 % 2 : lane / 16);
    if constexpr (Turned)
        load_matrices<true>(r, tile + first / 64 * panel_bytes + k * 16 * line_bytes + swizzled(deep * 8 + lane % 8, first % 64 * 2 + side * 16));
    else
        load_matrices<false>(r, tile + k / 4 * panel_bytes + first * line_bytes + swizzled(side * 8 + lane % 8, k % 4 * 32 + deep * 16));
}

// As widen_i8, for either type of one byte. `high` is `low` if `Byte` is 1.
template <Factor F, class T, int Byte> CT_FN unsigned widened(unsigned low, unsigned high) {
    if constexpr (same<T, ct_f8e4m3>) {
        const unsigned short pair = Byte ? low : low | high << 8;
        return (F == bf16 ? pack_bf16 : pack_f16)(unpack_f8(pair, 0), unpack_f8(pair, 1));
    } else {
        return widen_i8<F, Byte>(low, high);
    }
}

// The fragment at step `k` of a product's tile of `Lines` lines of T, which may be two slabs deep.
template <Factor F, class T, int Lines, bool Turned, bool Right> CT_FN void load_operand(unsigned *r, unsigned tile, int first, int k) {
    if constexpr (sizeof(T) > 1 || F == i8) {
        load_fragment<Turned, Right>(r, tile + k / 4 * Lines * line_bytes, first, k % 4, 64 * line_bytes);
    } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int line = strip_row(0), term = strip_col(0), lines = 8 * (Right ? i / 2 : i % 2), terms = 8 * (Right ? i % 2 : i / 2);
            if constexpr (Turned) {
                const auto at = [&](int l) CT_INLINE {
                    const char *const from = ct_shared + (tile + first / 128 * 128 * line_bytes + swizzled(term + l, first % 128) + line);
                    return *(const unsigned char *)(from + (16 * k + terms) * line_bytes + lines);
                };
                r[i] = widened<F, T, 0>(at(0), at(1));
            } else {
                const char *const from = ct_shared + (tile + swizzled(line, 16 * k) + term);
                const unsigned pair = *(const unsigned short *)(from + (first + lines) * line_bytes + terms);
                r[i] = widened<F, T, 1>(pair, pair);
            }
        }
    }
}

// Buffers that one thread has the copy engine fill, and that `Readers` warps of each block in the cluster read.
template <int Stages, int Readers, int Cluster = 1> struct Ring {
    static constexpr int bytes = 16 * Stages;
    unsigned barriers;
    int stage = 0, phase = 0;

    CT_METHOD unsigned full(int which) const { return barriers + 16 * which; }
    CT_METHOD unsigned empty(int which) const { return full(which) + 8; }

    CT_METHOD void make() const {
        for (int which = 0; which < Stages; ++which) make_barrier(full(which), 1), make_barrier(empty(which), Readers * Cluster);
    }

    CT_METHOD int next() {
        const int present = stage;
        if (++stage == Stages) stage = 0, phase ^= 1;
        return present;
    }

    CT_METHOD void skip(unsigned count) { phase ^= (stage + count) / Stages & 1, stage = (stage + count) % Stages; }

    CT_METHOD int claim(int expected_bytes) {
        wait_for_phase(empty(stage), phase ^ 1);
        arrive_expecting(full(stage), expected_bytes);
        return next();
    }

    CT_METHOD int receive() { return wait_for_phase(full(stage), phase), next(); }

    CT_METHOD void release(int which) const {
        if constexpr (Cluster == 1) {
            if (lane_number() == 0) arrive(empty(which));
        } else {
            if (lane_number() < Cluster) arrive_in_block(empty(which), lane_number());
        }
    }

    // A block must outlive the last arrival from its partner.
    CT_METHOD void close() {
        for (int left = Cluster > 1 ? Stages : 0; left; --left) wait_for_phase(empty(stage), phase ^ 1), next();
    }
};

// After `Groups` warpgroups that multiply comes one that only loads, and gives them most of its registers.
template <int Groups, class Load, class Multiply> CT_FN void specialise(Load load, Multiply multiply) {
    const int warp = warp_number();
    if (warp >= 4 * Groups) {
        if constexpr (Groups > 1) give_registers<Groups == 2 ? 40 : 32>();
        if (warp == 4 * Groups && elected()) load();
    } else {
        if constexpr (Groups > 1) take_registers<Groups == 2 ? 232 : 160>();
        multiply(warp);
    }
}

}  // namespace ct
