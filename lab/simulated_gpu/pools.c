// Allocates once from each global memory pool, after a line that names the pool.
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stdio.h>

static hsa_status_t try_pool(hsa_amd_memory_pool_t pool, void* owner) {
  hsa_amd_segment_t segment;
  uint32_t flags;
  void* memory;
  hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT, &segment);
  if (segment != HSA_AMD_SEGMENT_GLOBAL) return HSA_STATUS_SUCCESS;
  hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
  printf("pool %s-%s\n", (char*)owner, flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED ? "coarse" : "fine");
  return hsa_amd_memory_pool_allocate(pool, 4 << 20, 0, &memory);
}

static hsa_status_t try_agent(hsa_agent_t agent, void* unused) {
  hsa_device_type_t type;
  hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
  return hsa_amd_agent_iterate_memory_pools(agent, try_pool, type == HSA_DEVICE_TYPE_GPU ? "gpu" : "cpu");
}

int main(void) { return hsa_init() || hsa_iterate_agents(try_agent, NULL); }
