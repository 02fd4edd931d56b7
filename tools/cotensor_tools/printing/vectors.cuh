// Vectors of tensor elements, kept packed in 32-bit registers until a lane is used.

struct ct_bf16 { unsigned short bits; };
struct ct_f16 { unsigned short bits; };
struct ct_f8e4m3 { unsigned char bits; };

namespace ct {

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;

// The widest type that moves `Bytes` aligned bytes in equal steps.
template <int Bytes> struct Unit { using type = uint4; };
template <> struct Unit<8> { using type = uint2; };
template <> struct Unit<4> { using type = unsigned; };
template <> struct Unit<2> { using type = unsigned short; };
template <> struct Unit<1> { using type = unsigned char; };

CT_FN void split(uint4 u, unsigned *words) { words[0] = u.x, words[1] = u.y, words[2] = u.z, words[3] = u.w; }
CT_FN void split(uint2 u, unsigned *words) { words[0] = u.x, words[1] = u.y; }
CT_FN void split(unsigned u, unsigned *words) { words[0] = u; }

template <class U> CT_FN U join(const unsigned *words) {
    if constexpr (sizeof(U) == 16) return U{words[0], words[1], words[2], words[3]};
    else if constexpr (sizeof(U) == 8) return U{words[0], words[1]};
    else return (U)words[0];
}

template <class T, int Lanes> struct alignas(sizeof(T) * Lanes >= 16 ? 16 : sizeof(T) * Lanes == 8 ? 8 : 4) Vector {
    static constexpr int size = sizeof(T), bytes = size * Lanes;
    static constexpr unsigned mask = size < 4 ? (1u << 8 * (size & 3)) - 1 : ~0u;
    unsigned words[(bytes + 3) / 4];

    CT_METHOD unsigned bits(int l) const { return words[l * size / 4] >> 8 * (l * size % 4) & mask; }

    // Lane l, in the type that arithmetic on it is done in.
    CT_METHOD auto operator[](int l) const {
        if constexpr (same<T, float>) return __uint_as_float(words[l]);
        else if constexpr (same<T, ct_bf16>) return __uint_as_float(l % 2 ? words[l / 2] & 0xffff0000u : words[l / 2] << 16);
        else if constexpr (same<T, ct_f16>) return unpack_f16((unsigned short)bits(l));
        else if constexpr (same<T, ct_f8e4m3>) return unpack_f8((unsigned short)(words[l / 4] >> 16 * (l / 2 % 2)), l % 2);
        else if constexpr (same<T, long long>) return (long long)((unsigned long long)words[2 * l + 1] << 32 | words[2 * l]);
        else if constexpr (same<T, unsigned char>) return (int)(bits(l) != 0);
        else return (int)(T)bits(l);
    }

    // Lane l must still be zero.
    template <int Width> CT_METHOD void take(int l, const Vector<T, Width> &from, int lane) {
        if constexpr (size == 8) words[2 * l] = from.words[2 * lane], words[2 * l + 1] = from.words[2 * lane + 1];
        else words[l * size / 4] |= from.bits(lane) << 8 * (l * size % 4);
    }
};

// `Once` marks data that is not needed again, so that it is the first to leave the cache.
// `Overwritten` marks memory that this kernel also writes, which the read-only path must not be used for.
template <int Lanes, bool Once = false, bool Overwritten = false, class T> CT_FN Vector<T, Lanes> load(const T *from) {
    using U = typename Unit<sizeof(T) * Lanes>::type;
    Vector<T, Lanes> vector;
#pragma unroll
    for (int i = 0; i < vector.bytes / (int)sizeof(U); ++i) {
        const U *unit = (const U *)from + i;
        split(Once ? __ldcs(unit) : Overwritten ? __ldca(unit) : __ldg(unit), vector.words + 4 * i);
    }
    return vector;
}

// Lane l is from[Places[l]], fetched as part of an aligned piece of Width elements. The compiler merges equal loads.
template <int Width, int... Places, class T> CT_FN Vector<T, sizeof...(Places)> pick(const T *from) {
    Vector<T, sizeof...(Places)> vector = {};
    int l = 0;
    (vector.take(l++, load<Width>(from + Places / Width * Width), Places % Width), ...);
    return vector;
}

template <bool Overwritten = false, class T, int Lanes> CT_FN void stash(Vector<T, Lanes> &slot, const T *from) {
    if constexpr (sizeof(T) * Lanes % 16 == 0) {
#pragma unroll
        for (int i = 0; i < slot.bytes / 16; ++i) copy_async(slot.words + 4 * i, (const uint4 *)from + i);
    } else {
        slot = load<Lanes, false, Overwritten>(from);
    }
}

// Rounds floating values to T. Integer values must already fit it.
template <class T, int Lanes, class Value> CT_FN Vector<T, Lanes> pack(const Value *values) {
    Vector<T, Lanes> vector = {};
#pragma unroll
    for (int l = 0; l < Lanes; ++l) {
        if constexpr (same<T, float>) {
            vector.words[l] = __float_as_uint(values[l]);
        } else if constexpr (sizeof(T) == 2) {
            const float low = values[l / 2 * 2], high = values[l];
            vector.words[l / 2] = same<T, ct_bf16> ? pack_bf16(low, high) : pack_f16(low, high);
        } else if constexpr (same<T, ct_f8e4m3>) {
            if (l % 2 == 0) vector.words[l / 4] |= pack_f8(values[l], l + 1 < Lanes ? values[l + 1] : 0.0f) << 8 * (l % 4);
        } else if constexpr (sizeof(T) == 8) {
            vector.words[2 * l] = (unsigned)values[l], vector.words[2 * l + 1] = (unsigned)((long long)values[l] >> 32);
        } else {
            vector.words[l * vector.size / 4] |= ((unsigned)values[l] & vector.mask) << 8 * (l * vector.size % 4);
        }
    }
    return vector;
}

template <int Lanes, bool Once = false, class T, class Value> CT_FN void store(T *to, const Value *values) {
    const Vector<T, Lanes> vector = pack<T, Lanes>(values);
    using U = typename Unit<sizeof(T) * Lanes>::type;
#pragma unroll
    for (int i = 0; i < vector.bytes / (int)sizeof(U); ++i) {
        if constexpr (Once) __stcs((U *)to + i, join<U>(vector.words + 4 * i));
        else __stwb((U *)to + i, join<U>(vector.words + 4 * i));
    }
}

}  // namespace ct
