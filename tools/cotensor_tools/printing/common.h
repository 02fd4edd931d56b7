// Scalar helpers that are the same in C and CUDA C++. CT_FN, CT_INF and CT_NAN are defined before this.

#define CT_INTEGER_HELPERS(suffix, type)                                                                   \
    CT_FN type ct_abs_##suffix(type a) { return a < 0 ? -a : a; }                                          \
    CT_FN type ct_maximum_##suffix(type a, type b) { return a > b ? a : b; }                               \
    CT_FN type ct_minimum_##suffix(type a, type b) { return a < b ? a : b; }                               \
    /* For a >= 0 and b > 0, where the unsigned form is cheaper. */                                        \
    CT_FN type ct_quotient_##suffix(type a, type b) { return (type)((unsigned type)a / (unsigned type)b); } \
    /* Rounds down. Dividing by zero gives zero, as in NumPy. */                                           \
    CT_FN type ct_floordiv_##suffix(type a, type b) {                                                      \
        if (b == 0) return 0;                                                                              \
        const type q = a / b;                                                                              \
        return q - (q * b != a && (a < 0) != (b < 0));                                                     \
    }
CT_INTEGER_HELPERS(i32, int)
CT_INTEGER_HELPERS(i64, long long)

// A running sum of n terms is set aside about every sqrt(n) terms, so that no chain of additions is long.
// This gives that interval in steps of `terms` terms.
CT_FN int ct_flush_interval(long long n, int terms) { return 1 + (int)ct_sqrt((float)n) / terms; }
