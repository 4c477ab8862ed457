description: Radeon RX 7900 XTX.
extends: lab-base
gpu: gfx1100
onnx: {mode: auto}
