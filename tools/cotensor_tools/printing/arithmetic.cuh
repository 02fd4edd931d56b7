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

CT_FN float ct_round_bf16(float x) { return __uint_as_float(ct::pack_bf16(0.0f, x)); }
CT_FN float ct_round_f16(float x) { return ct::unpack_f16((unsigned short)ct::pack_f16(x, 0.0f)); }
CT_FN int ct_saturate_i8(float x) { return ct::saturate_i8(x); }
CT_FN int ct_saturate_i32(float x) { return __float2int_rn(x); }
CT_FN long long ct_saturate_i64(float x) { return x != x ? 0 : __float2ll_rn(x); }
