summary: Make PyTorch use rocBLAS in place of hipBLASLt.
symptom: PyTorch says that hipBLASLt does not support the GPU, or fails in a linear layer.
contributes:
  env: {TORCH_BLAS_PREFER_HIPBLASLT: 0}
downside: Matrix products can be slower on GPUs that hipBLASLt supports.
evidence: source
sources: ["PyTorch 2.6: ATen/Context.h"]
verified_by: The variable, in a fresh login and in each service.
