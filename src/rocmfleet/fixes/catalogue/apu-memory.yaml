summary: Let an integrated GPU map three quarters of the RAM, in place of half.
symptom: A model that would fit in RAM runs out of GPU memory on an APU.
applies:
  gpus: [apu]
elsewhere:
  verdict: no-effect
  why: ROCm programs on a discrete GPU allocate from its own memory.
contributes:
  derived: unified-memory
downside: >
  A GPU job can leave little memory for the desktop. For another size, set pages_limit (GiB x 262144) under
  ttm, or under amdttm with amdgpu-dkms.
evidence: source
sources: ["Linux 7.0: amdgpu_ttm.c", "https://github.com/ROCm/legacy-rocm-build/issues/5562"]
verified_by: The live parameter.
