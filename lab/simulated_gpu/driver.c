// Preloaded on a lab host, this answers what ROCr asks of KFD and libdrm while it starts and
// allocates. No code runs on the made-up GPU. With LAB_SHOW_FLAGS set, it prints each allocation.
#define _GNU_SOURCE
#include <libdrm/amdgpu.h>
#include <linux/kfd_ioctl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { GPU_ID = 4201, NAVI_FAMILY = 143, PAGE = 4096 };

static void apertures(struct kfd_ioctl_get_process_apertures_new_args* call) {
  struct kfd_process_device_apertures* gpu = (void*)call->kfd_process_device_apertures_ptr;
  call->num_of_nodes = 1;
  if (!gpu) return;
  gpu->gpu_id = GPU_ID;
  gpu->lds_base = 1ULL << 48;
  gpu->lds_limit = gpu->lds_base + UINT32_MAX;
  gpu->scratch_base = 2ULL << 48;
  gpu->scratch_limit = gpu->scratch_base + UINT32_MAX;
  gpu->gpuvm_base = 16 * PAGE;
  gpu->gpuvm_limit = (1ULL << 47) - 1;
}

static void allocate(struct kfd_ioctl_alloc_memory_of_gpu_args* call) {
  static __u64 used = 256 * PAGE;  // Of the sparse file that stands for the device.
  call->handle = call->mmap_offset = used;
  used += (call->size + PAGE - 1) / PAGE * PAGE;
  if (getenv("LAB_SHOW_FLAGS")) {
    printf("%s %s\n", call->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM ? "vram" : "system",
           call->flags & KFD_IOC_ALLOC_MEM_FLAGS_COHERENT ? "coherent" : "coarse");
  }
}

static void clocks(struct kfd_ioctl_get_clock_counters_args* call) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  call->system_clock_freq = 1000000000;
  call->system_clock_counter = now.tv_sec * call->system_clock_freq + now.tv_nsec;
  call->gpu_clock_counter = call->cpu_clock_counter = call->system_clock_counter;
}

int ioctl(int descriptor, unsigned long wide_request, void* call) {
  static unsigned events;
  const unsigned request = wide_request;
  if (_IOC_TYPE(request) != AMDKFD_IOCTL_BASE) return syscall(SYS_ioctl, descriptor, wide_request, call);
  // By number alone: the size of an argument, which is part of the request, grows between versions.
  switch (_IOC_NR(request)) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION):
      *(struct kfd_ioctl_get_version_args*)call = (struct kfd_ioctl_get_version_args){1, 14};
      break;
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW):
      apertures(call);
      break;
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU):
      allocate(call);
      break;
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS):
      clocks(call);
      break;
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU): {
      struct kfd_ioctl_map_memory_to_gpu_args* mapping = call;
      mapping->n_success = mapping->n_devices;
      break;
    }
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT): {
      struct kfd_ioctl_create_event_args* event = call;
      event->event_id = event->event_slot_index = event->event_trigger_data = ++events;
      break;
    }
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS):
      usleep(1000);
      ((struct kfd_ioctl_wait_events_args*)call)->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
      break;
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE):
      *(__s32*)call = 0;
      break;
  }
  return 0;
}

// A device handle is its own file descriptor.
int amdgpu_device_initialize(int descriptor, uint32_t* major, uint32_t* minor, amdgpu_device_handle* device) {
  *major = 3;
  *minor = 61;
  *device = (amdgpu_device_handle)(intptr_t)dup(descriptor);
  return 0;
}

int amdgpu_device_deinitialize(amdgpu_device_handle device) { return 0; }

int amdgpu_device_get_fd(amdgpu_device_handle device) { return (intptr_t)device; }

const char* amdgpu_get_marketing_name(amdgpu_device_handle device) { return "Made-up Radeon"; }

int amdgpu_query_gpu_info(amdgpu_device_handle device, struct amdgpu_gpu_info* info) {
  *info = (struct amdgpu_gpu_info){.family_id = NAVI_FAMILY, .gpu_counter_freq = 100000};
  return 0;
}
