# A Radeon RX 6000. The override lets the smaller ones run the kernels of the RX 6800.
extends: example-base
gpu: rdna2
fixes: [gfx-override]
