// The region language's functions on a GPU. Each stays within the eight roundings that the tolerance allows it.

CT_FN float ct_abs(float x) { return fabsf(x); }
CT_FN float ct_round(float x) { return rintf(x); }
CT_FN float ct_sqrt(float x) { return sqrtf(x); }
CT_FN float ct_rsqrt(float x) { return rsqrtf(x); }
CT_FN float ct_log(float x) { return logf(x); }
CT_FN float ct_tanh(float x) { return tanhf(x); }
CT_FN float ct_erf(float x) { return erff(x); }
CT_FN float ct_sin(float x) { return sinf(x); }
CT_FN float ct_cos(float x) { return cosf(x); }
CT_FN float ct_pow(float a, float b) { return powf(a, b); }
CT_FN float ct_maximum(float a, float b) { return ct::maximum(a, b); }
CT_FN float ct_minimum(float a, float b) { return ct::minimum(a, b); }
CT_FN float ct_floordiv(float a, float b) { return floorf(a / b); }
CT_FN float ct_exp(float x) { return ct::exp2(x * 1.44269502f); }

// The scale keeps the reciprocal in range. For a divisor that a row shares, the compiler hoists both.
CT_FN float ct_div(float a, float b) {
    const float scale = fabsf(b) < 0x1p-100f ? 0x1p40f : fabsf(b) > 0x1p100f ? 0x1p-40f : 1.0f;
    return a * scale * ct::reciprocal(b * scale);
}

// Unlike exp, this has no allowance for rounding its argument, so what the product loses is put back.
CT_FN float ct_sigmoid(float x) {
    const float y = -ct::minimum(ct::maximum(x, -88.0f), 88.0f);
    const float exponent = y * 1.44269502f;
    const float lost = fmaf(y, 1.92596299e-8f, fmaf(y, 1.44269502f, -exponent));
    const float power = ct::exp2(exponent);
    return ct::reciprocal(1.0f + fmaf(power, lost * 0.693147182f, power));
}

CT_FN float ct_gate(float x) { return ct::reciprocal(1.0f + ct::exp2(x * -2.88539004f)); }

#ifndef CT_CONVERTS_F8
namespace ct {

// E4M3 has no infinity: a code of all ones is NaN, and whatever lies past 448 becomes 448.
CT_FN unsigned round_to_f8(float x) {
    const float size = fminf(fabsf(x), 448.0f);
    const unsigned bits = __float_as_uint(size), normal = (bits - 0x3c000000 + 0x7ffff + (bits >> 20 & 1)) >> 20;
    const unsigned small = __float_as_uint(size + 0x1p14f) - 0x46800000;  // the addition rounds to a multiple of 2^-9
    return x != x ? 0x7f : (size < 0x1p-6f ? small : normal) | (__float_as_uint(x) >> 24 & 0x80);
}
CT_FN unsigned pack_f8(float low, float high) { return round_to_f8(low) | round_to_f8(high) << 8; }

// Moved into an f16, a code is 2^-8 of its value, subnormals included.
CT_FN float unpack_f8(unsigned short pair, int which) {
    const unsigned code = pair >> 8 * which, size = code & 0x7f;
    return size == 0x7f ? CT_NAN : unpack_f16((unsigned short)(size << 7 | (code & 0x80) << 8)) * 256.0f;
}

}  // namespace ct
#endif

CT_FN float ct_round_f8e4m3(float x) { return ct::unpack_f8((unsigned short)ct::pack_f8(x, 0.0f), 0); }
CT_FN float ct_round_bf16(float x) { return __uint_as_float(ct::pack_bf16(0.0f, x)); }
CT_FN float ct_round_f16(float x) { return ct::unpack_f16((unsigned short)ct::pack_f16(x, 0.0f)); }
CT_FN int ct_saturate_i8(float x) { return ct::saturate_i8(x); }
CT_FN int ct_saturate_i32(float x) { return __float2int_rn(x); }
CT_FN long long ct_saturate_i64(float x) { return x != x ? 0 : __float2ll_rn(x); }
