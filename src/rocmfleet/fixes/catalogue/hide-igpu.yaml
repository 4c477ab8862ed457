summary: Hide an integrated GPU from programs when there is a discrete one.
symptom: PyTorch picks the integrated GPU, or fails because it has no kernels for it.
applies:
  gpus: [apu]
elsewhere:
  verdict: no-effect
  why: It needs both an integrated GPU and a discrete one.
contributes:
  derived: hide-igpu
downside: No ROCm program can use the integrated GPU. The display is not affected.
evidence: reported
sources: ["https://github.com/ROCm/ROCm/issues/3923"]
verified_by: The mask, and the agents that rocminfo lists.
