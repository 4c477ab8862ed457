// Allocates on each visible GPU, runs one kernel there, and checks every number that comes back.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

__global__ void square(int* values) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  values[index] = index * index;
}

static void require(hipError_t status) {
  if (status != hipSuccess) {
    std::printf("%s: %s\n", hipGetErrorName(status), hipGetErrorString(status));
    std::exit(1);
  }
}

int main() {
  const int count = 4096, block = 64;
  int devices = 0;
  require(hipGetDeviceCount(&devices));
  for (int device = 0; device < devices; device++) {
    int* memory = nullptr;
    std::vector<int> values(count);
    require(hipSetDevice(device));
    require(hipMalloc(&memory, count * sizeof(int)));
    square<<<count / block, block>>>(memory);
    require(hipGetLastError());
    require(hipMemcpy(values.data(), memory, count * sizeof(int), hipMemcpyDeviceToHost));
    require(hipFree(memory));
    for (int index = 0; index < count; index++) {
      if (values[index] != index * index) {
        std::printf("wrong answer on device %d at element %d\n", device, index);
        return 1;
      }
    }
  }
  std::printf("computed on %d GPU(s)\n", devices);
  return devices ? 0 : 1;
}
