description: Radeon RX 6700 XT beside the integrated GPU of its Ryzen.
extends: lab-base
gpu: gfx1031
fixes: [gfx-override, hide-igpu]
module_options:
  amdgpu: {gpu_recovery: 1}
