summary: Make MIOpen compile its kernels afresh in each run.
symptom: Convolutions fail with kernels that were cached under another override or release.
contributes:
  env: {MIOPEN_DISABLE_CACHE: 1}
mistaken_for: [MIOPEN_DEBUG_DISABLE_CACHE]
downside: Every program starts slowly. Deleting ~/.cache/miopen once is usually enough.
evidence: source
sources: ["MIOpen: binary_cache.cpp"]
verified_by: The variable, in a fresh login and in each service.
