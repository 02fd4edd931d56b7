"""The regions of `suite`, at the shapes that are measured."""

from dataclasses import dataclass, field
from pathlib import Path

SUITE = Path(__file__).parent / "suite"


@dataclass(frozen=True)
class Case:
    region: str
    tokens: dict[str, int]
    """For each target that it is measured on."""
    group: str = "large"
    sizes: dict[str, int] = field(default_factory=dict)

    def dims(self, target):
        return {"tokens": self.tokens[target], **self.sizes}

    def campaign(self, target):
        text = (SUITE / f"{self.region}.yaml").read_text()
        return text.replace("bf16", "f32") if target == "cpu" else text


def model(region, tokens, features, hidden):
    return Case(region, {"cuda": tokens}, "models", {"features": features, "hidden": hidden})


CASES = {
    "rmsnorm": Case("rmsnorm", {"cuda": 16384, "cpu": 1024}),
    "add_rmsnorm": Case("add_rmsnorm", {"cuda": 16384, "cpu": 1024}),
    "add_rmsnorm_decode": Case("add_rmsnorm", {"cuda": 64, "cpu": 64}, "decode"),
    "layernorm": Case("layernorm", {"cuda": 65536, "cpu": 4096}),
    "rmsnorm_quant": Case("rmsnorm_quant", {"cuda": 16384, "cpu": 1024}),
    "rmsnorm_backward": Case("rmsnorm_backward", {"cuda": 16384, "cpu": 1024}),
    "softmax_vocab": Case("softmax_vocab", {"cuda": 2048, "cpu": 48}),
    "softmax_vocab_decode": Case("softmax_vocab", {"cuda": 16, "cpu": 4}, "decode"),
    "swiglu": Case("swiglu", {"cuda": 8192, "cpu": 256}),
    "rope": Case("rope", {"cuda": 16384, "cpu": 1024}),
    "column_sum": Case("column_sum", {"cuda": 16384, "cpu": 2048}),
    "gemm": Case("gemm", {"cuda": 4096}, "gemms"),
    "gemm_bias_gelu": Case("gemm_bias_gelu", {"cuda": 16384, "cpu": 1024}, "gemms"),
    "gated_gemm": Case("gated_gemm", {"cuda": 4096}, "gemms"),
    "gemm_decode": Case("gemm_residual", {"cuda": 16}, "gemms"),
    "attention": Case("attention", {"cuda": 4096}, "causal"),
    "gemm_decode_i8": Case("gemm_i8_weights", {"cuda": 16}, "quantised"),
    # Layers of published models, with the sizes in their configurations. These were fixed before any tuning.
    "llama3_8b_qkv": model("gemm", 2048, 6144, 4096),
    "llama3_8b_down": model("gemm_residual", 1000, 4096, 14336),
    "llama3_8b_head": model("gemm", 8, 128256, 4096),
    "llama3_70b_out": model("gemm_residual", 64, 8192, 8192),
    "qwen2_7b_gated": model("gated_gemm", 777, 18944, 3584),
    "gpt2_head": model("gemm", 1024, 50257, 768),
    "bert_large_up": model("gemm_bias_gelu", 4096, 4096, 1024),
    "vit_base_up": model("gemm_bias_gelu", 32 * 197, 3072, 768),
    "whisper_large_down": model("gemm_residual", 1500, 1280, 5120),
    "llama3_8b_attention": Case("attention", {"cuda": 3000}, "models", {"batch": 1, "key_heads": 8, "group": 4}),
}
GROUPS = {"memory": ("large", "decode"), "matrix": ("gemms", "causal", "quantised", "models")}
GROUPS |= {group: (group,) for groups in GROUPS.values() for group in groups}
