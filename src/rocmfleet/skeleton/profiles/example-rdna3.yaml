# A Radeon RX 7900 that serves models.
extends: example-base
gpu: gfx1100
onnx: {mode: auto}
services: [ollama]
