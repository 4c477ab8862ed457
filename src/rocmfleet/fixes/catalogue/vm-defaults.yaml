summary: Use 2 MiB page-table fragments, and retry GPU page faults.
symptom: Page-not-present faults on RDNA1. People have patched the module for what these two options do.
contributes:
  module_options:
    amdgpu: {vm_fragment_size: 9, noretry: 0}
downside: >
  It overrides the driver's own choice for each GPU. Linux 6.12 already retries on RDNA1, and 7.0 does not.
  Nothing shows that it cures the fault.
evidence: none
sources: ["Linux 6.12 and 7.0: amdgpu_drv.c, amdgpu_gmc.c"]
verified_by: The live parameters. noretry shows the request, not what the driver made of it.
