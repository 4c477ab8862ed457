summary: Make MIOpen tune each convolution that it has not seen.
symptom: Convolutions are slow on a GPU for which MIOpen has no tuning data.
contributes:
  env: {MIOPEN_FIND_ENFORCE: 3}
downside: It turns a search on, not optimisations off, so a first run can look hung.
evidence: source
sources: ["MIOpen: find_controls.hpp"]
verified_by: The variable, in a fresh login and in each service.
