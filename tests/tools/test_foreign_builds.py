"""What a foreign kernel's source may and may not do as it is compiled."""

from contextlib import nullcontext

import pytest

from cotensor_tools.compilers import CompileError, SourceError, confined
from cotensor_tools.kernels import KERNEL_TOOLCHAINS
from cotensor_world.foreign import Foreign
from cotensor_world.targets import TARGETS
from support.regions import campaign, read

SIGNATURE = read(campaign({"x": "f32[n]", "s": "f32"}, "y = x * s", dims={"n": {"max": 9}})).tasks[0].region.signature
SECRET = "swordfish"


def build(
    target, before="", body="y[0] = x[0] * s;", arguments="const float *x, float s, float *y, char *w, long long n"
):
    dialect = KERNEL_TOOLCHAINS[target].dialect
    kernel = Foreign(source=f"{before}\n{dialect.qualifier}void k({arguments}) {{\n{body}\n}}\n", entry="k")
    return dialect.compile(dialect.print(kernel, {"TILE": 4}, SIGNATURE), "k", TARGETS[target].assumed_device)


@pytest.fixture
def secret(tmp_path):
    (path := tmp_path / "secret.h").write_text(f"{SECRET} is the word\n")
    return path


@pytest.mark.parametrize("language", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "text",
    [
        '#include "{}"',
        "  #  include <{}>",
        '#inc\\\nlude "{}"',
        '# /* a\n */ include "{}"',
        '%:include "{}"',
        '??=include "{}"',
        'int a;\r#include "{}"',
        '#define F "{}"\n#include F',
        '#include_next "{}"',
        '#import "{}"',
        'char a[] = {{\n#embed "{}"\n}};',
        '#line 1 "{}"\nnonsense',
        '# 1 "{}"\nnonsense',
        '#if __has_include("{}")\n#error found\n#endif',
        "#include <math.h> <{}>",
        "int a = 1'0; /* ' */\n#include \"{}\"",
    ],
)
def test_no_spelling_of_an_include_reads_a_file(language, text, secret):
    with pytest.raises(SourceError, match=r"kernel\.cu?:\d+: .* is (refused|not allowed)") as error:
        build(language, text.format(secret))
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        '__asm__(".section .rodata\\n.inc" "bin \\"{}\\"\\n.text");',
        '__asm__(".irp w,bin\\n.inc\\\\w \\"{}\\"\\n.endr");',
        'const int a __attribute__((section(".rodata\\n.include \\"{}\\"#"))) = 1;',
    ],
)
def test_the_assembler_reads_no_file(text, secret):
    with pytest.raises(SourceError, match="can read no other file"):
        build("cpu", text.format(secret))


@pytest.mark.parametrize(
    ("language", "before", "body", "words"),
    [
        ("cpu", "", "static int calls; y[0] = calls++;", "keep state"),
        ("cpu", "int calls = 1;", "y[0] = calls++;", "keep state between launches, in calls"),
        ("cpu", "static float held[64];", "y[0] = held[n]++;", "keep state between launches, in held"),
        ("cpu", "void GOMP_parallel_start();", "GOMP_parallel_start(k, y, 2);", "it calls GOMP_parallel_start"),
        ("cpu", "#include <omp.h>", "omp_set_num_threads(2);", "with a num_threads clause"),
        ("cpu", "_Thread_local int calls;", "y[0] = calls++;", "keep state|calls __tls"),
        ("cpu", "__attribute__((constructor)) void early(void) {}", "", "keep state"),
        ("cpu", "", 'y[0] = __builtin_cpu_supports("avx2");', "__builtin_cpu_supports"),
        ("cpu", "void *fopen();", 'fopen("a", "r");', "it calls fopen"),
        ("cpu", "#include <stdlib.h>", 'y[0] = !getenv("A");', "it calls getenv"),
        ("cuda", "__device__ int calls;", "y[0] = calls++;", "keep state between launches, in calls"),
        ("cuda", "__device__ int calls = 1;", "y[0] = calls++;", "keep state"),
        ("cuda", "", 'asm volatile("{.global .u32 z; st.global.u32 [z], 1;}");', "keep state"),
        ("cuda", "", 'printf("a");', "it calls vprintf"),
    ],
)
def test_state_and_calls_to_the_outside_are_refused(language, before, body, words):
    with pytest.raises(SourceError, match=words):
        build(language, before, body)


@pytest.mark.parametrize(
    ("language", "before", "body"),
    [
        ("cpu", '#include <math.h> // é\n#include "stdint.h"\n/*\n#include <stdio.h>\n*/', "y[0] = sinf(x[TILE]);"),
        ("cpu", "static const float table[] = {1, 2, 5};\n#define NAME(a) \\\n  #a", "y[0] = table[n] + *NAME(b);"),
        ("cpu", "#include <cotensor.h>\n#include <cotensor.h>", "#pragma omp parallel\ny[0] = ct_exp(x[TILE]);"),
        ("cpu", "#include <stdio.h>\n#include <assert.h>\n#include <omp.h>", "assert(n); *y = omp_in_parallel();"),
        (
            "cpu",
            '#pragma GCC optimize("fast-math")\n#include <math.h>',
            "#pragma omp simd\nfor (int i = 0; i < n; ++i) y[i] = expf(x[i]);",
        ),
        (
            "cuda",
            "#include <cuda_runtime.h>\n#include <cfloat>\n#include <cassert>\n#include <cuda_fp8.h>",
            "assert(n); *y = (std::uint32_t)n > 1 ? -INFINITY : FLT_MAX;",
        ),
        ("cuda", "constexpr int t = 3, zero = 0; __constant__ float c[2] = {1, 2};", "y[t] = sinf(c[n]) + zero;"),
        ("cuda", "#include <cuda_bf16.h>\n#include <cuda_fp16.h>", "y[0] = __float2bfloat16(x[0]);"),
        ("cuda", "#include <cotensor.h>", "__shared__ float b[TILE]; b[n] = x[0]; __syncthreads(); *y = ct_exp(*b);"),
    ],
)
def test_ordinary_source_builds(language, before, body):
    assert build(language, before, body).content.startswith(b"\x7fELF")


@pytest.mark.parametrize("language", ["cpu", "cuda"])
def test_errors_have_the_authors_line_numbers_and_wrong_arguments_are_found(language):
    with pytest.raises(SourceError, match=r"kernel\.cu?[:(]7\b.*nonsense"):
        build(language, "#include <cotensor.h>\n/* two\nlines */\n#define A \\\n 1", "nonsense;")
    for arguments in (
        "const float *x, float s, float *y",
        "const float *x, float *s, float *y, char *w, long long n",
        "const float *x, int s, float *y, char *w, long long n",
        "const float *x, float s, float *y, char *w, float n",
    ):
        with pytest.raises(SourceError, match="the-call"):
            build(language, body="", arguments=arguments)


@pytest.mark.parametrize(
    ("arguments", "wrong"),
    [
        ("const float *x, double s, float *y, char *w, long long n", 2),
        ("const float *x, float s, float *y, char *w, const wide n", 5),
        ("const double *restrict x /* a, b */, float s, float *y, char *w, long long n", 1),
        ("const float *x, float s, uint16_t *y, char *w, long long n", 3),
        ("const void *x, const float s, uint32_t *y, double *w, int n", None),
        ("const eight *restrict x, float s, TILED *y, void *w, size_t n", None),
        ("const float x[][TILE], float s, float (*y)[TILE], char *w, int64_t n", None),
    ],
)
def test_a_c_argument_may_have_any_type_that_reads_the_same_bytes(arguments, wrong):
    types = "typedef double wide; typedef float eight __attribute__((vector_size(32)));"
    types += "\n#define TILED float __attribute__((vector_size(4 * TILE)))"
    with pytest.raises(SourceError, match=f"the-call.*argument {wrong} has") if wrong else nullcontext():
        build("cpu", f"#include <stddef.h>\n#include <stdint.h>\n{types}", "", arguments)


def test_a_compilation_is_held_to_its_time(monkeypatch):
    monkeypatch.setattr(confined, "SECONDS", 1)
    doubling = "#define A0 +1\n" + "".join(f"#define A{n + 1} A{n} A{n}\n" for n in range(40))
    with pytest.raises(CompileError, match="did not finish in 1 s"):
        build("cpu", doubling + "#if A40\n#endif")
