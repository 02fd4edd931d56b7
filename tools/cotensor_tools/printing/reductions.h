// Running reductions. A state is a few arrays with one element for each lane, so each function takes one pointer for
// each field, then either a term (add) or another state's fields (merge).

#define CT_REDUCTIONS(suffix, type, maximum, minimum)                                                        \
    CT_FN void ct_sum_##suffix(type *total, type x) { *total += x; }                                         \
    CT_FN void ct_max_##suffix(type *peak, type x) { *peak = maximum(*peak, x); }                            \
    CT_FN void ct_min_##suffix(type *least, type x) { *least = minimum(*least, x); }                         \
    /* As in NumPy, the first of equal maxima wins, and a NaN beats any number. */                           \
    CT_FN void ct_argmax_##suffix(type *peak, long long *at, type x, long long index) {                      \
        const int tie = (x == *peak) | ((x != x) & (*peak != *peak));                                        \
        const int wins = (tie & (index < *at)) | (!tie & ((x > *peak) | (x != x)));                          \
        *peak = wins ? x : *peak;                                                                            \
        *at = wins ? index : *at;                                                                            \
    }
CT_REDUCTIONS(f32, float, ct_maximum, ct_minimum)
CT_REDUCTIONS(i32, int, ct_maximum_i32, ct_minimum_i32)
CT_REDUCTIONS(i64, long long, ct_maximum_i64, ct_minimum_i64)

// sum(exp(x - max(x))) in one pass. The peak starts finite, so that a term of -inf adds zero and not NaN.
CT_FN void ct_sumexp_f32(float *peak, float *total, float other_peak, float other_total) {
    const float rise = other_peak - *peak, ratio = ct_exp(-ct_abs(rise));
    *total = rise > 0 ? *total * ratio + other_total : other_total * ratio + *total;
    *peak = rise > 0 ? other_peak : *peak;
}
CT_FN float ct_sumexp_result(float peak, float total) { return (total == 0) | (peak == CT_INF) ? CT_NAN : total; }

// sum((x - mean(x))^2) in one pass, by Chan's merge, which loses nothing to a large mean.
CT_FN void ct_squares_f32(float *count, float *mean, float *total, float other_count, float other_mean, float other_total) {
    const float gap = other_mean - *mean, both = *count + other_count;
    const float step = gap * (other_count / (both > 1.0f ? both : 1.0f));
    *total += other_total + step * (gap * *count);
    *mean += step;
    *count = both;
}

// Copies to memory that is not read again soon, without first fetching its cache lines. ct_fence orders the copies.
#if defined(__AVX512F__)
#define CT_STREAM_BYTES 64
#elif defined(__AVX__)
#define CT_STREAM_BYTES 32
#endif
CT_FN void ct_stream(void *to, const void *from, long long bytes) {
#ifdef CT_STREAM_BYTES
    typedef float wide __attribute__((vector_size(CT_STREAM_BYTES), may_alias));
    if ((((long long)to | bytes) & (CT_STREAM_BYTES - 1)) == 0) {
        for (long long i = 0; i < bytes / CT_STREAM_BYTES; ++i)
            __asm__("vmovntps %1, %0" : "=m"(((wide *)to)[i]) : "v"(((const wide *)from)[i]));
        return;
    }
#endif
    __builtin_memcpy(to, from, bytes);
}
CT_FN void ct_fence(void) {
#ifdef CT_STREAM_BYTES
    __asm__ volatile("sfence" ::: "memory");
#endif
}
