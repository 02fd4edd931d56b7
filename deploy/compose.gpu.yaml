# Gives the worker and the verifier this machine's GPUs: docker compose -f compose.yaml -f compose.gpu.yaml up
x-gpus: &gpus
  build:
    args: {EXTRAS: "[cuda]"}
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  worker: *gpus
  verifier: *gpus
