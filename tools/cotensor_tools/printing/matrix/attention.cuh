// The loops of attention. A warp takes a strip of queries through the keys, S::keys at a time. Of the lambdas:
// queries, keys and values (batch, first line, to, ...) each fill a tile; span(batch, top, bottom) gives rows' keys;
// change(batch, top, first key, scores) rewrites a strip of scores; finish is as for a product.

namespace ct {

// Some of the rows use the keys from `first` to before `last`, and all of them those from `from` to before `to`.
struct Span {
    int first, last, from, to;

    CT_METHOD void at_least(long long top, long long bottom) {
        first = ct_minimum_i64(ct_maximum_i64(first, ct_minimum_i64(top, bottom)), 1 << 30);
        from = ct_minimum_i64(ct_maximum_i64(from, ct_maximum_i64(top, bottom)), 1 << 30);
    }
    CT_METHOD void below(long long top, long long bottom) {
        last = ct_maximum_i64(ct_minimum_i64(last, ct_maximum_i64(top, bottom)), 0);
        to = ct_maximum_i64(ct_minimum_i64(to, ct_minimum_i64(top, bottom)), 0);
    }
};

struct Task { int batch, top, key, steps; };

// Tiles of queries, a band of batches at a time so that their keys stay in the cache, and the last rows first, since
// under a causal mask they take longest. Blocks take them back and forth, which evens out their work.
template <class S, class Spans> struct Tasks {
    using Count = typename S::Count;
    int batches, rows;
    Spans span;

    CT_METHOD unsigned down() const { return (rows - 1) / S::rows + 1; }

    template <class Work> CT_METHOD void each(Work work) const {
        const Count count = (Count)batches * down(), band_size = (Count)S::band * down();
        for (Count round = 0;; ++round) {
            const Count number = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
            if (number >= count) return;
            const unsigned band = number / band_size, width = ct_minimum_i32(batches - band * S::band, S::band);
            const Count place = number % band_size;
            const int batch = band * S::band + place % width, top = (down() - 1 - place / width) * S::rows;
            const Span keys = span(batch, top, top + S::rows - 1);
            const int key = keys.first < keys.last ? keys.first / S::keys * S::keys : 0;
            work(Task{batch, top, key, keys.first < keys.last ? (keys.last - key - 1) / S::keys + 1 : 1});
        }
    }
};

// A running softmax of a lane's two rows. `scale` takes a score to a power of two.
template <class S> struct Softmax {
    float scale;
    Span strip, own[2];
    float peak[2] = {-CT_INF, -CT_INF}, total[2] = {}, shrink[2];

    template <class Spans> CT_METHOD Softmax(float scale, Spans span, int batch, int top) : scale(scale), strip(span(batch, top, top + 15)) {
#pragma unroll
        for (int h = 0; h < 2; ++h) own[h] = span(batch, top + strip_row(h), top + strip_row(h));
    }

    // Turns the scores of the keys from `key` into weights.
    CT_METHOD void weigh(float (&scores)[S::keys / 2], int key) {
        if (key < strip.from || key + S::keys > strip.to) {
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                const int from = own[h].from - key - strip_col(0), to = own[h].to - key - strip_col(0);
#pragma unroll
                for (int n = 0; n < S::keys / 4; ++n) {
                    const int col = n / 2 * 8 + n % 2;
                    if ((S::has_lows && col < from) || col >= to) scores[n / 2 * 4 + 2 * h + n % 2] = -CT_INF;
                }
            }
        }
#pragma unroll
        for (int h = 0; h < 2; ++h) {
            float most[2] = {scores[2 * h], scores[2 * h + 1]}, sum[2] = {};
#pragma unroll
            for (int n = 2; n < S::keys / 4; ++n) most[n % 2] = fmaxf(most[n % 2], scores[n / 2 * 4 + 2 * h + n % 2]);
            float now = fmaxf(most[0], most[1]);
#pragma unroll
            for (int distance = 1; distance < 4; distance *= 2) now = fmaxf(now, __uint_as_float(__shfl_xor_sync(~0u, __float_as_uint(now), distance)));
            // A bare product's scale joins the subtraction. A changed score may be a huge mask, which must cancel exactly.
            now = fmaxf(peak[h], S::changes ? now : now * scale);
            const float base = now == -CT_INF ? 0.0f : now;
            shrink[h] = exp2((peak[h] - base) * (S::changes ? scale : 1.0f)), peak[h] = now;
#pragma unroll
            for (int n = 0; n < S::keys / 4; ++n) {
                float &score = scores[n / 2 * 4 + 2 * h + n % 2];
                score = exp2(S::changes ? (score - base) * scale : fmaf(score, scale, -base));
                sum[n % 2] = n < 2 ? score : sum[n % 2] + score;
            }
            total[h] = fmaf(total[h], shrink[h], sum[0] + sum[1]);
        }
    }

    CT_METHOD void rescale(float (&sums)[S::cols / 2]) const {
#pragma unroll
        for (int n = 0; n < S::cols / 2; ++n) sums[n] *= shrink[n / 2 % 2];
    }

    CT_METHOD void normalise(float (&sums)[S::cols / 2]) {
#pragma unroll
        for (int h = 0; h < 2; ++h) {
#pragma unroll
            for (int distance = 1; distance < 4; distance *= 2) total[h] += __uint_as_float(__shfl_xor_sync(~0u, __float_as_uint(total[h]), distance));
            shrink[h] = reciprocal(total[h]);
        }
        rescale(sums);
    }
};

// A strip of weights, two to a word, is already in the order of a left operand.
template <class S> CT_FN void narrow(unsigned (&words)[S::keys / 4], const float *weights) {
#pragma unroll
    for (int i = 0; i < S::keys / 4; ++i) words[i] = (S::factor == bf16 ? pack_bf16 : pack_f16)(weights[2 * i], weights[2 * i + 1]);
}

template <class S, class Spans, class Queries, class Keys, class Values, class Change, class Finish>
CT_FN void portable_attention(int batches, int rows, float scale, Spans span, Queries queries, Keys keys, Values values, Change change, Finish finish) {
    const int warp = warp_number(), top = 16 * warp;
    Tasks<S, Spans>{batches, rows, span}.each([&](const Task &task) CT_INLINE {
        const auto stage_of = [](int step) CT_INLINE { return S::query_bytes + step % S::stages * (S::key_bytes + S::value_bytes); };
        const auto fetch = [&](int step) CT_INLINE {
            if (const int key = task.key + step * S::keys; step < task.steps)
                keys(task.batch, key, stage_of(step)), values(task.batch, key, stage_of(step) + S::key_bytes);
            commit_copies();
        };
        queries(task.batch, task.top, 0);
#pragma unroll 1
        for (int step = 0; step + 1 < S::stages; ++step) fetch(step);
        Softmax<S> softmax(scale, span, task.batch, task.top + top);
        float sums[S::cols / 2] = {};
#pragma unroll 1
        for (int step = 0; step < task.steps; ++step) {
            wait_for_commits<S::stages - 2>();
            __syncthreads();
            fetch(step + S::stages - 1);
            float scores[S::keys / 2] = {};
            unsigned a[4], b[4], weights[S::keys / 4];
#pragma unroll
            for (int k = 0; k < S::head / 16; ++k) {
                load_fragment<false, false>(a, 0, top, k, S::rows * line_bytes);
#pragma unroll
                for (int key = 0; key < S::keys; key += 16) {
                    load_fragment<false, true>(b, stage_of(step), key, k, S::keys * line_bytes);
                    mma<S::factor>(scores + key / 2, a, b), mma<S::factor>(scores + key / 2 + 4, a, b + 2);
                }
            }
            change(task.batch, task.top + top, task.key + step * S::keys, scores);
            softmax.weigh(scores, task.key + step * S::keys);
            softmax.rescale(sums);
            narrow<S>(weights, scores);
#pragma unroll
            for (int k = 0; k < S::keys / 16; ++k) {
#pragma unroll
                for (int col = 0; col < S::cols; col += 16) {
                    load_fragment<true, true>(b, stage_of(step) + S::key_bytes, col, k, S::keys * line_bytes);
                    mma<S::factor>(sums + col / 2, weights + 4 * k, b), mma<S::factor>(sums + col / 2 + 4, weights + 4 * k, b + 2);
                }
            }
        }
        softmax.normalise(sums);
        __syncthreads();  // The slots lie where the queries were.
        Slots<1, false> slots{(unsigned)warp * slot_bytes};
        finish(task.batch, 0, task.top + top, 0, sums, sums, slots);
        __syncthreads();
    });
}

// A warpgroup takes the softmax of one step while the matrix units weigh the values of the step before.
// With S::overlap the warpgroups also take turns at the matrix units.
template <class S, class Spans, class Queries, class Keys, class Values, class Change, class Finish>
CT_FN void hopper_attention(int batches, int rows, float scale, Spans span, Queries queries, Keys keys, Values values, Change change, Finish finish) {
    constexpr unsigned keys_at = S::query_bytes, values_at = keys_at + S::stages * S::key_bytes;
    constexpr unsigned slots_at = values_at + S::stages * S::value_bytes, barriers = slots_at + 4 * S::groups * S::slots * slot_bytes;
    Ring<1, 4 * S::groups> query_ring{barriers};
    Ring<S::stages, 4 * S::groups> key_ring{barriers + query_ring.bytes}, value_ring{key_ring.barriers + key_ring.bytes};
    if (threadIdx.x == 0) query_ring.make(), key_ring.make(), value_ring.make(), publish_barriers();
    __syncthreads();
    const Tasks<S, Spans> tasks{batches, rows, span};

    specialise<S::groups>([&]() CT_INLINE {
        tasks.each([&](const Task &task) CT_INLINE {
            const auto fetch = [&](auto &ring, auto load, unsigned at, int bytes, int line) CT_INLINE {
                const int stage = ring.claim(bytes);
                load(task.batch, line, at + stage * bytes, ring.full(stage));
            };
            fetch(key_ring, keys, keys_at, S::key_bytes, task.key);
            fetch(query_ring, queries, 0, S::query_bytes, task.top);
#pragma unroll 1
            for (int step = 0; step < task.steps; ++step) {
                if (step + 1 < task.steps) fetch(key_ring, keys, keys_at, S::key_bytes, task.key + (step + 1) * S::keys);
                fetch(value_ring, values, values_at, S::value_bytes, task.key + step * S::keys);
            }
        });
    }, [&](int warp) CT_INLINE {
        const int group = warp / 4;
        Slots<S::slots, S::boxes> slots{slots_at + warp * S::slots * slot_bytes};
        const unsigned long long own_queries = describe(group * 64 * line_bytes, 0), all_keys = describe(keys_at, 0);
        const unsigned long long all_values = describe(values_at, S::keys * line_bytes);
        if (S::overlap && group == S::groups - 1) pass_turn(0);
        tasks.each([&](const Task &task) CT_INLINE {
            const int top = task.top + 16 * warp;
            Softmax<S> softmax(scale, span, task.batch, top);
            float scores[S::keys / 2], sums[S::cols / 2] = {};
            unsigned weights[S::keys / 4];
            const auto compare = [&](int stage) CT_INLINE {
                begin_products();
#pragma unroll
                for (int k = 0; k < S::head / 16; ++k)
                    wgmma<S::factor, S::keys, false, false>(
                        scores, own_queries + (k / 4 * S::rows * 8 + k % 4 * 2),
                        all_keys + (stage * (S::key_bytes / 16) + k / 4 * S::keys * 8 + k % 4 * 2), k);
                commit_products();
            };
            const auto weigh = [&](int step, int &stage) CT_INLINE {
                pin(scores);
                key_ring.release(stage);
                if (step + 1 == task.steps) query_ring.release(0);
                change(task.batch, top, task.key + step * S::keys, scores);
                softmax.weigh(scores, task.key + step * S::keys);
                pin(scores);
                // Here, this also keeps the assembler from moving the wait for the values above the softmax.
                if (step + 1 < task.steps) stage = key_ring.receive();
            };
            const auto add = [&]() CT_INLINE {
                const int stage = value_ring.receive();
                pin(sums), pin(weights);
                begin_products();
#pragma unroll
                for (int k = 0; k < S::keys / 16; ++k)
                    wgmma<S::factor, S::cols, false, true>(sums, (const unsigned *)weights + 4 * k, all_values + (stage * (S::value_bytes / 16) + k * 128), 1);
                commit_products();
                return stage;
            };
            const auto added = [&](int stage) CT_INLINE {
                wait_for_products<0>();
                pin(sums), pin(weights);
                value_ring.release(stage);
            };

            query_ring.receive();
            int key_stage = key_ring.receive();
            compare(key_stage);
            wait_for_products<0>();
            weigh(0, key_stage);
            narrow<S>(weights, scores);
#pragma unroll 1
            for (int step = 1; step < task.steps; ++step) {
                if constexpr (S::overlap) wait_for_turn(group);
                compare(key_stage);
                const int value_stage = add();
                if constexpr (S::overlap) pass_turn(group + 1 == S::groups ? 0 : group + 1);
                wait_for_products<1>();
                weigh(step, key_stage);
                added(value_stage);
                narrow<S>(weights, scores);
                softmax.rescale(sums);
            }
            added(add());
            softmax.normalise(sums);
            finish(task.batch, 0, top, 0, sums, sums, slots);
        });
        if (S::overlap && group == 0) wait_for_turn(0);
        slots.close();
    });
}

}  // namespace ct
