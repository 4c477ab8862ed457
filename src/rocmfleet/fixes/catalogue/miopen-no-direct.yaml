summary: Keep MIOpen from using its direct convolutions.
symptom: A convolution faults or hangs, and MIOpen's log names a solver of this family.
contributes:
  env: {MIOPEN_DEBUG_CONV_DIRECT: 0}
downside: Some shapes get a slower kernel or none. The choice persists in each user's find database.
evidence: source
sources: ["MIOpen: docs/how-to/debug-log.rst"]
verified_by: The variable, in a fresh login and in each service.
