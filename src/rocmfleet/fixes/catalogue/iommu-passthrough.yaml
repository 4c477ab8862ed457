summary: Let devices address memory without the IOMMU's translation.
symptom: Programs that use several GPUs hang, or the kernel logs IO_PAGE_FAULT.
contributes:
  kernel_args: [iommu=pt]
downside: The IOMMU no longer protects memory from a faulty or hostile device.
evidence: reported
sources: ["Linux 7.0: Documentation/admin-guide/kernel-parameters.txt"]
verified_by: /proc/cmdline.
