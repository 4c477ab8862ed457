# ROCr 6.1.2 as Debian 13 packages it. Another release needs a patch of its own: from 6.3 the
# code is under runtime/hsa-runtime, and by 6.4 these flags are set in amd_kfd_driver.cpp.
rocm: 6.1.2
needs:
  apt: [clang-17, clang-tools-17, cmake, dpkg-dev, g++, libclang-17-dev, libdrm-dev, libelf-dev,
        libhsakmt-dev, libmlir-17-dev, lld-17, llvm-17-dev, make, mlir-17-tools, patch, pkgconf,
        rocm-device-libs-17, xxd]
components:
  - name: rocr
    debian_source: rocr-runtime=6.1.2-3
    directory: src
    patches: [rdna1-coarse-grain.patch]
