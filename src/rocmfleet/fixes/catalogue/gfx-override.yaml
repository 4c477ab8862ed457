summary: Run the kernels of a supported GPU that has the same instruction set.
symptom: rocBLAS or PyTorch finds no kernels for a consumer GPU (hipErrorNoBinaryForGpu, a missing TensileLibrary).
applies:
  gpus: [gfx902, gfx909, gfx90c, gfx1011, gfx1012, gfx1013, gfx1031, gfx1032, gfx1033, gfx1034, gfx1035,
         gfx1036, gfx1101, gfx1103]
elsewhere:
  verdict: no-effect
  why: This GPU needs no override, or has no safe one, so nothing is set.
contributes:
  derived: safe-override
downside: >
  AMD calls the override a debugging aid. For gfx1101 and gfx1103 its safety is inferred from LLVM's
  feature lists. Nothing is set where the ROCm that was found has kernels for the real GPU.
evidence: source
sources: ["LLVM: AMDGPU.td", "libhsakmt 6.2.4: topology.c", "https://github.com/ROCm/rocBLAS/issues/1339"]
verified_by: The variable, the target that rocminfo reports, and rocBLAS's kernels for that target.
