summary: Stop ROCr from using shared virtual memory and page-fault retry.
symptom: Page faults or hangs in programs that use managed memory.
contributes:
  env: {HSA_USE_SVM: 0, HSA_XNACK: 0}
downside: >
  Managed memory stops migrating to the GPU. It does not make memory coarse-grained, and on RDNA the kernel
  refuses XNACK anyway.
evidence: source
sources: ["libhsakmt 6.2.4: openclose.c", "ROCr 6.4.3: flag.h", "Linux 7.0: kfd_process.c"]
verified_by: The variable, in a fresh login and in each service.
