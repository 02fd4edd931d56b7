// The instructions that feed and run a GPU's matrix units. A place in shared memory is its offset in ct_shared.

#define CT_INLINE __attribute__((always_inline))

namespace ct {

enum Factor { bf16, f16, tf32, f32, i8 };

CT_FN unsigned shared_address(unsigned at) { return (unsigned)__cvta_generic_to_shared(ct_shared) + at; }

// The shuffle tells the compiler that the whole warp agrees.
CT_FN int warp_number() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// Fills 16 bytes: `bytes` of them from memory, and the rest with zeros.
CT_FN void copy_or_clear(unsigned to, const void *from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes) : "memory");
}
CT_FN void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending> CT_FN void wait_for_commits() { asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory"); }

// Four matrices of eight 16-byte lines. Each lane names one line.
template <bool Turned> CT_FN void load_matrices(unsigned *r, unsigned line) {
#define CT_LOAD(turn)                                                                    \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" turn ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(line)) : "memory")
    if constexpr (Turned) CT_LOAD(".trans");
    else CT_LOAD("");
}

CT_FN unsigned round_to_tf32(unsigned bits) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
    return bits;
}

// Two i8, from the first byte of `low` and byte `Byte` of `high`, exactly, as a pair of 16-bit values.
// The conversion instruction is too slow to keep up with memory. So each goes under an exponent that makes its last
// bit worth one, and is its low seven bits less its top one.
template <Factor F, int Byte> CT_FN unsigned widen_i8(unsigned low, unsigned high) {
    const unsigned both = __byte_perm(low, high, (4 + Byte) << 8), exponents = F == bf16 ? 0x43004300 : 0x64006400;
    unsigned pair, tops;
    asm("lop3.b32 %0, %1, 0x007f007f, %2, 0xea;" : "=r"(pair) : "r"(both), "r"(exponents));  // 0xea is (a & b) | c
    asm("lop3.b32 %0, %1, 0x00800080, %2, 0xea;" : "=r"(tops) : "r"(both), "r"(exponents));
    if constexpr (F == bf16) asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(pair) : "r"(tops), "r"(0xbf80bf80));  // times -1
    else asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(tops));
    return pair;
}

// Adds the product of 16 rows and 8 columns, each 32 bytes deep.
template <Factor F, class Sum> CT_FN void mma(Sum *d, const unsigned *a, const unsigned *b) {
#define CT_MMA(shape, types, kind)                                                                                     \
    asm("mma.sync.aligned." shape ".row.col." types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (F == bf16) CT_MMA("m16n8k16", "f32.bf16.bf16.f32", "+f");
    else if constexpr (F == f16) CT_MMA("m16n8k16", "f32.f16.f16.f32", "+f");
    else if constexpr (F == tf32) CT_MMA("m16n8k8", "f32.tf32.tf32.f32", "+f");
    else CT_MMA("m16n8k32", "s32.s8.s8.s32", "+r");
}

// Everything below needs sm_90a.

struct alignas(64) Map { char opaque[128]; };

// True in one lane of the warp, and always the same one.
CT_FN bool elected() {
    unsigned chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
    return chosen;
}

template <int Count> CT_FN void give_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count)); }
template <int Count> CT_FN void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count)); }

// A barrier's phase ends when it has had all its arrivals, and all the bytes that it was told to expect.
CT_FN void make_barrier(unsigned at, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(at)), "r"(arrivals) : "memory");
}
CT_FN void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
CT_FN void arrive(unsigned at) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(at)) : "memory"); }
CT_FN void arrive_expecting(unsigned at, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(at)), "r"(bytes) : "memory");
}
CT_FN void arrive_in_block(unsigned at, int rank) {
    asm volatile("{ .reg .u32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; }"
                 ::"r"(shared_address(at)), "r"(rank) : "memory");
}

// A wait of several seconds can only be a fault, so it ends the kernel rather than hold the GPU. It does so by
// writing to address zero: with a trap in the code, the assembler no longer uses the registers that setmaxnreg gives.
CT_FN void wait_for_phase(unsigned at, int parity) {
    asm volatile(
        "{ .reg .pred p; .reg .u32 begun, now;\n"
        "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE; mov.u32 begun, %%clock_hi;\n"
        "AGAIN: mov.u32 now, %%clock_hi; sub.u32 now, now, begun; setp.gt.u32 p, now, 3; @p st.global.u32 [%2], now;\n"
        "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;\n"
        "DONE: }" ::"r"(shared_address(at)), "r"(parity), "l"(0ull) : "memory");
}

// Between two warpgroups: one waits, and the other only says that it may go on.
CT_FN void wait_for_turn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(group + 1) : "memory"); }
CT_FN void pass_turn(int group) { asm volatile("bar.arrive %0, 256;" ::"r"(group + 1) : "memory"); }

CT_FN void prefetch_map(const Map &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// The box that starts at element x of line y of plane z. What lies outside the plane reads as zero.
// With `Both`, it goes to the same place in both blocks of the cluster, and counts on both their barriers.
template <bool Both> CT_FN void load_box(unsigned to, const Map &map, int x, int y, int z, unsigned barrier) {
#define CT_BOX(how, mask)                                                                                                  \
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" how " [%0], [%1, {%2, %3, %4}], [%5]" mask ";" \
                 ::"r"(shared_address(to)), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(barrier)), "h"((short)3) : "memory")
    if constexpr (Both) CT_BOX(".multicast::cluster", ", %6");
    else CT_BOX("", "");
}

// Lets the copy engine see what this thread has written to shared memory.
CT_FN void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
CT_FN void store_box(unsigned from, const Map &map, int x, int y, int z) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
                 ::"l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(from)) : "memory");
}
CT_FN void commit_boxes() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
template <int Pending> CT_FN void wait_for_boxes() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory"); }

// Describes swizzled 128-byte lines to wgmma. Adding n moves it on by 16 n bytes.
CT_FN unsigned long long describe(unsigned at, unsigned panel_bytes) {
    return (1ull << 62 | 64ull << 32) | (panel_bytes / 16 << 16 | (shared_address(at) & 0x3ffff) / 16);
}

// A warpgroup's product of 64 rows and `Cols` columns, each 32 bytes deep. It runs until it is waited for.
// Its left is a description, or four registers. Each form that is used is spelled out after the headers.
template <Factor F, int Cols, bool TurnedLeft, bool TurnedRight, class Sum, class Left>
CT_FN void wgmma(Sum *d, Left a, unsigned long long b, int adds);

CT_FN void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CT_FN void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending> CT_FN void wait_for_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory"); }

// Keeps the compiler from moving a use of this register across the instructions above.
CT_FN void pin(float &value) { asm volatile("" : "+f"(value)::"memory"); }
CT_FN void pin(int &value) { asm volatile("" : "+r"(value)::"memory"); }
CT_FN void pin(unsigned &value) { asm volatile("" : "+r"(value)::"memory"); }

}  // namespace ct
