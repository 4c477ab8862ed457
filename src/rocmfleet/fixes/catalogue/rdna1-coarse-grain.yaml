summary: An experiment. Patch ROCr so that all of an RDNA1 GPU's own memory is coarse-grained.
symptom: Memory aperture violations or hangs in convolutions on RDNA1.
applies:
  gpus: [gfx1010, gfx1011, gfx1012]
elsewhere:
  verdict: no-effect
  why: The patch acts only on the device ids of Navi 10, 12 and 14.
risk: It weakens memory that programs were promised is coherent, and is not shown to cure the fault.
contributes:
  runtime: rdna1-coarse-grain
downside: >
  Fine-grained pools still call themselves fine-grained, so a program that relies on that can read stale
  data. The recipe builds ROCr 6.1.2 on Debian 13.
evidence: none
sources: ["ROCr 6.1.2: amd_memory_region.cpp"]
verified_by: The runtime's checksums, and which library a process maps.
