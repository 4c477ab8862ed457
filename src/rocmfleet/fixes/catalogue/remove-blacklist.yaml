summary: Comment out lines in /etc/modprobe.d that keep amdgpu from loading.
symptom: After a failed or removed amdgpu-dkms, the desktop has fallback graphics and ROCm sees no GPU.
contributes:
  derived: unblacklist
downside: The blacklist may be there on purpose. The lines come back when the fix is dropped.
evidence: reported
sources: ["https://github.com/ROCm/ROCm/issues/5111"]
verified_by: The driver is bound, and each GPU has a KFD node.
