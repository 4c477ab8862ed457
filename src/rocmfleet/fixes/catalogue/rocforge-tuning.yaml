summary: Set the ROCFORGE_* variables and hipcc flags that suit the GPU.
symptom: rocmforge's kernels are built with the wrong wave size or block size.
applies:
  gpus: [rdna1, rdna2, rdna3, rdna3.5, rdna4, cdna1, cdna2, cdna3, cdna4]
elsewhere:
  verdict: no-effect
  why: There are no figures for this GPU, so nothing is set.
contributes:
  derived: tuning
downside: >
  Only rocmforge reads these, and no speed-up was measured. Pass $ROCFORGE_HIPCC_FLAGS to hipcc yourself:
  defining BLOCK_SIZE for every compilation would break other code.
evidence: none
sources: ["rocmforge's tuning notes", "ROCr 6.4.3: isa.cpp", "clr 6.4.3: device.cpp"]
verified_by: The variables, in a fresh login and in each service.
