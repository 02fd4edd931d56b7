// The region language's functions in C. They have no branches and call no library, so that loops over them become
// SIMD; sin, cos and pow are the exceptions. Each stays within the eight roundings that the tolerance allows it.
// The polynomials are minimax fits over the ranges given.

#define CT_FN static inline __attribute__((always_inline))
#define CT_INF __builtin_inff()
#define CT_NAN __builtin_nanf("")

typedef unsigned short ct_bf16;
typedef unsigned short ct_f16;
typedef unsigned char ct_f8e4m3;

CT_FN unsigned ct_bits(float x) { union { float f; unsigned u; } both = {.f = x}; return both.u; }
CT_FN float ct_float(unsigned bits) { union { float f; unsigned u; } both = {.u = bits}; return both.f; }

CT_FN float ct_abs(float x) { return __builtin_fabsf(x); }
CT_FN float ct_round(float x) { return __builtin_rintf(x); }
CT_FN float ct_sqrt(float x) { return __builtin_sqrtf(x); }
CT_FN float ct_rsqrt(float x) { return 1.0f / __builtin_sqrtf(x); }
CT_FN float ct_sin(float x) { return __builtin_sinf(x); }
CT_FN float ct_cos(float x) { return __builtin_cosf(x); }
CT_FN float ct_pow(float a, float b) { return __builtin_powf(a, b); }
CT_FN float ct_div(float a, float b) { return a / b; }
CT_FN float ct_floordiv(float a, float b) { return __builtin_floorf(a / b); }
CT_FN float ct_maximum(float a, float b) { const float larger = a > b ? a : b; return a != a ? a : larger; }
CT_FN float ct_minimum(float a, float b) { const float smaller = a < b ? a : b; return a != a ? a : smaller; }

// exp(x) = 2^n exp(r), with |r| <= ln(2) / 2. Results below 2^-126 are zero.
CT_FN float ct_exp(float x) {
    const float shifted = x * 1.44269502f + 0x1.8p23f;  // n is now in the low bits
    const float n = shifted - 0x1.8p23f;
    const float r = (x - n * 0x1.62e4p-1f) - n * 1.42860677e-6f;
    const float tail = (((0.0013950516f * r + 0.00836890936f) * r + 0.041666206f) * r + 0.166665182f) * r + 0.5f;
    const float y = ct_float(ct_bits(1.0f + (tail * r * r + r)) + (ct_bits(shifted) << 23));
    const float finite = x >= -87.3365402f ? y : 0.0f;
    return x <= 88.7228317f ? finite : x + CT_INF;
}

CT_FN float ct_sigmoid(float x) { return 1.0f / (1.0f + ct_exp(-x)); }
CT_FN float ct_gate(float x) { return ct_sigmoid(2.0f * x); }

// log(x) = n ln(2) + 2 atanh(s), with s = (m - 1) / (m + 1) and m within sqrt(2) of 1.
CT_FN float ct_log(float x) {
    const int tiny = x < 0x1p-126f;
    const unsigned bits = ct_bits(tiny ? x * 0x1p24f : x);
    const int exponent = (int)(bits - 0x3f3504f3) >> 23;
    const float f = ct_float(bits - ((unsigned)exponent << 23)) - 1.0f, n = (float)(exponent - 24 * tiny);
    const float s = f / (2.0f + f), z = s * s;
    const float series = z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
    const float y = n * 0x1.62e4p-1f + (f + (n * 1.42860677e-6f - s * (f - series)));
    const float special = x == 0 ? -CT_INF : x < 0 ? CT_NAN : x;
    return (x > 0) & (x < CT_INF) ? y : special;
}

CT_FN float ct_tanh(float x) {
    const float a = ct_abs(x), z = x * x;
    const float tail = (((-0.00571701117f * z + 0.0206505544f) * z - 0.0537434854f) * z + 0.133314908f) * z - 0.333332837f;
    const float small = a + a * z * tail, large = 1.0f - 2.0f / (ct_exp(2.0f * a) + 1.0f);
    return __builtin_copysignf(a < 0.625f ? small : large, x);
}

// Below 1 a polynomial in x^2; from 1 to 4 one for log(1 - erf(x)); beyond that erf rounds to 1.
CT_FN float ct_erf(float x) {
    const float a = ct_abs(x), z = x * x, t = (a > 4.0f ? 4.0f : a) - 1.0f;
    const float p = (((7.88910911e-05f * z - 0.000802083814f) * z + 0.00518953521f) * z - 0.0268544443f) * z + 0.112836003f;
    const float q = (((0.000185577519f * t - 0.00182617572f) * t + 0.00989090744f) * t - 0.041500695f) * t - 0.84311831f;
    const float small = a * ((p * z - 0.37612626f) * z + 1.12837911f);
    const float large = 1.0f - ct_exp((q * t - 2.6389668f) * t - 1.84960556f);
    return __builtin_copysignf(a < 1.0f ? small : large, x);
}

CT_FN float ct_read_bf16(ct_bf16 bits) { return ct_float((unsigned)bits << 16); }
CT_FN float ct_round_bf16(float x) {
    const unsigned bits = ct_bits(x), rounded = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
    return ct_float(x != x ? 0x7fc00000 : rounded);
}
CT_FN ct_bf16 ct_write_bf16(float x) { return (ct_bf16)(ct_bits(ct_round_bf16(x)) >> 16); }

CT_FN float ct_read_f16(ct_f16 bits) {
    const unsigned size = bits & 0x7fffu;
    const unsigned normal = (size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000);
    const unsigned small = ct_bits((float)(int)size * 0x1p-24f);
    return ct_float((size < 0x400 ? small : normal) | (bits & 0x8000u) << 16);
}
CT_FN ct_f16 ct_write_f16(float x) {
    const unsigned size = ct_bits(x) & 0x7fffffff;
    const unsigned normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    const unsigned small = ct_bits(ct_abs(x) + 0.5f) - 0x3f000000;  // the addition rounds to a multiple of 2^-24
    const unsigned finite = size < 0x38800000 ? small : normal, special = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    return (ct_f16)((size < 0x47800000 ? finite : special) | (ct_bits(x) >> 16 & 0x8000));
}
CT_FN float ct_round_f16(float x) { return ct_read_f16(ct_write_f16(x)); }

// E4M3 has no infinity: a code of all ones is NaN, and whatever lies past 448 becomes 448.
CT_FN float ct_read_f8e4m3(ct_f8e4m3 bits) {
    const unsigned size = bits & 0x7fu;
    const unsigned normal = size == 0x7f ? 0x7fc00000 : (size << 20) + 0x3c000000;
    const unsigned small = ct_bits((float)(int)size * 0x1p-9f);
    return ct_float((size < 8 ? small : normal) | (bits & 0x80u) << 24);
}
CT_FN ct_f8e4m3 ct_write_f8e4m3(float x) {
    const unsigned size = ct_bits(x) & 0x7fffffff;
    const unsigned normal = (size - 0x3c000000 + 0x7ffff + (size >> 20 & 1)) >> 20;
    const unsigned small = ct_bits(ct_abs(x) + 0x1p14f) - 0x46800000;  // the addition rounds to a multiple of 2^-9
    const unsigned finite = size < 0x3c800000 ? small : normal, beyond = size > 0x7f800000 ? 0x7f : 0x7e;
    return (ct_f8e4m3)((size < 0x43e00000 ? finite : beyond) | (ct_bits(x) >> 24 & 0x80));
}
CT_FN float ct_round_f8e4m3(float x) { return ct_read_f8e4m3(ct_write_f8e4m3(x)); }

CT_FN float ct_within(float x, float low, float high) {
    const float number = x == x ? x : 0.0f, raised = number > low ? number : low;
    return ct_round(raised < high ? raised : high);
}
CT_FN int ct_saturate_i8(float x) { return (int)ct_within(x, -128.0f, 127.0f); }
CT_FN int ct_saturate_i32(float x) {
    const int y = (int)ct_within(x, -0x1p31f, 0x1.fffffep30f);
    return x >= 0x1p31f ? 0x7fffffff : y;
}
CT_FN long long ct_saturate_i64(float x) {
    const long long y = (long long)ct_within(x, -0x1p63f, 0x1.fffffep62f);
    return x >= 0x1p63f ? 0x7fffffffffffffffLL : y;
}
