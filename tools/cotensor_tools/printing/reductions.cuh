// Running reductions, and how threads combine them. A state starts as the reduction of nothing.

namespace ct {

template <class T> CT_FN T lowest() {
    if constexpr (same<T, float>) return -CT_INF;
    else return (T)(1ULL << (8 * sizeof(T) - 1));
}
template <class T> CT_FN T highest() {
    if constexpr (same<T, float>) return CT_INF;
    else return ~lowest<T>();
}
template <class T> CT_FN T maximum(T a, T b) { return a > b ? a : b; }
template <class T> CT_FN T minimum(T a, T b) { return a < b ? a : b; }

template <class T> struct Sum {
    T total = 0;
    CT_METHOD void add(T x) { total += x; }
    CT_METHOD void merge(Sum other) { total += other.total; }
    CT_METHOD T result() const { return total; }
};

template <class T> struct Max {
    T peak = lowest<T>();
    CT_METHOD void add(T x) { peak = maximum(peak, x); }
    CT_METHOD void merge(Max other) { add(other.peak); }
    CT_METHOD T result() const { return peak; }
};

template <class T> struct Min {
    T least = highest<T>();
    CT_METHOD void add(T x) { least = minimum(least, x); }
    CT_METHOD void merge(Min other) { add(other.least); }
    CT_METHOD T result() const { return least; }
};

// As in NumPy, the first of equal maxima wins, and a NaN beats any number.
template <class T, class Index> struct Argmax {
    T peak = lowest<T>();
    Index at = highest<Index>();
    CT_METHOD void add(T x, Index index) {
        const bool tie = x == peak || (x != x && peak != peak);
        if (tie ? index < at : x > peak || x != x) peak = x, at = index;
    }
    CT_METHOD void merge(Argmax other) { add(other.peak, other.at); }
    CT_METHOD Index result() const { return at; }
};

// sum(exp(x - max(x))) in one pass. The peak starts finite, so that a term of -inf adds zero and not NaN.
template <class T> struct Sumexp {
    float peak = -3.40282347e38f, total = 0;
    CT_METHOD void add(float x) { merge({x, 1.0f}); }
    CT_METHOD void merge(Sumexp other) {
        const float rise = other.peak - peak, ratio = ct_exp(-fabsf(rise));
        total = rise > 0 ? fmaf(total, ratio, other.total) : fmaf(other.total, ratio, total);
        peak = maximum(peak, other.peak);
    }
    CT_METHOD float result() const { return total == 0 || peak == CT_INF ? CT_NAN : total; }
};

// sum((x - mean(x))^2) in one pass, by Welford's update and Chan's merge, which lose nothing to a large mean.
template <class T> struct Squares {
    float count = 0, mean = 0, total = 0;
    CT_METHOD void add(float x) {
        const float gap = x - mean;
        count += 1;
        mean = fmaf(gap, reciprocal(count), mean);
        total = fmaf(gap, x - mean, total);
    }
    CT_METHOD void merge(Squares other) {
        const float gap = other.mean - mean;
        const float step = count == 0 ? gap : gap * other.count * reciprocal(count + other.count);
        total += other.total + step * (gap * count);
        mean += step;
        count += other.count;
    }
    CT_METHOD float result() const { return total; }
};

template <class State> union Words {
    State state;
    unsigned word[sizeof(State) / 4];
    CT_METHOD Words(State from) : state(from) {}
};

// Each aligned group of Width threads, Stride apart, ends with the merger of their states. The whole warp must call it.
template <int Width, int Stride, class State> CT_FN void butterfly(State &state) {
#pragma unroll
    for (int distance = Width / 2; distance > 0; distance /= 2) {
        Words<State> other(state);
#pragma unroll
        for (unsigned &word : other.word) word = __shfl_xor_sync(~0u, word, distance * Stride);
        state.merge(other.state);
    }
}

// Writes to the place in block `peer` of the cluster that `place` is in this block.
template <class State> CT_FN void send(State state, State *place, int peer) {
    const Words<State> mine(state);
#pragma unroll
    for (int i = 0; i < (int)sizeof(State) / 4; ++i) store_in_peer((unsigned *)place + i, peer, mine.word[i]);
}

}  // namespace ct
