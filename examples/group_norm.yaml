# Group norm and SiLU, as in a diffusion U-Net, with the statistics as extra outputs.
name: group-norm-silu
workload:
  dims: {batch: {min: 1, max: 64}, channels: 320, side: 64, groups: 32}
  inputs:
    x: f16[batch, channels, side, side]
    weight: f16[channels]
    bias: f16[channels]
  compute: |
    grouped = reshape(x, (batch, groups, -1))
    centre = mean(grouped, axis=-1, keepdims=True)
    spread = rsqrt(mean((grouped - centre) ** 2, axis=-1, keepdims=True) + 1e-5)
    normed = reshape((grouped - centre) * spread, x.shape)
    y = silu(normed * weight[:, None, None] + bias[:, None, None])
  outputs: {y: f16, centre: f32, spread: f32}
  shapes: [{batch: 16}]
