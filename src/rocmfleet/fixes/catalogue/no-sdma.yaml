summary: Copy memory with shaders, not with the DMA engines.
symptom: Copies between host and GPU hang, or the kernel logs an sdma ring timeout.
applies:
  gpus: [gcn5, cdna1, cdna2, cdna3, cdna4, gfx1010, gfx1011, gfx1012, rdna2, rdna3, rdna3.5, rdna4]
elsewhere:
  verdict: no-effect
  why: ROCr already leaves SDMA off on gfx8 and gfx1013; of newer GPUs nothing is known.
contributes:
  env: {HSA_ENABLE_SDMA: 0}
downside: Copies take compute units away from kernels.
evidence: source
sources: ["ROCr 6.4.3: flag.h, amd_gpu_agent.cpp"]
verified_by: The variable, in a fresh login and in each service.
