summary: Run RDNA2 kernels on an RDNA1 GPU.
symptom: PyTorch built on ROCm 5.2 or earlier has no kernels for gfx1010.
applies:
  gpus: [rdna1]
  rocm: "<5.3"
elsewhere:
  verdict: harmful
  why: >
    gfx1030 code uses instructions that other GPUs lack. On RDNA1 it is reported to run up to ROCm 5.2 and
    to fault after; use libraries that are built for gfx1010.
  instead: gfx-override
contributes:
  derived: rdna2-override
downside: Even on ROCm 5.2 the code omits the workarounds for RDNA1's hardware bugs.
evidence: reported
sources: ["https://github.com/ROCm/legacy-rocm-build/issues/2527", "LLVM: AMDGPU.td"]
verified_by: The variable and the target that rocminfo reports. Only the conv2d workload shows more.
