summary: Map the GPU's own memory as non-coherent.
symptom: Often advised for memory aperture violations on RDNA1, where it does nothing.
applies:
  gpus: [cdna3, cdna4, gfx1250]
elsewhere:
  verdict: no-effect
  why: The driver reads mtype_local for MI300-class GPUs only. sysfs shows the value on any GPU.
contributes:
  module_options:
    amdgpu: {mtype_local: 1}
downside: Linux 6.1 lacks the parameter, and Linux 7.0 marks itself tainted when it is set.
evidence: source
sources: ["Linux 6.12 and 7.0: amdgpu_drv.c, gmc_v9_0.c, kfd_svm.c"]
verified_by: The live parameter. That shows that the value arrived, not that anything read it.
