summary: Make MIOpen choose a convolution kernel without trying them all.
symptom: The first convolution of each shape takes minutes, or hangs while kernels are compared.
contributes:
  env: {MIOPEN_FIND_MODE: FAST}
mistaken_for: [PYTORCH_MIOPEN_ENABLE_IMMEDIATE_MODE]
downside: The chosen kernel may be slower than the best one.
evidence: source
sources: ["MIOpen: find_controls.cpp"]
verified_by: The variable, in a fresh login and in each service.
