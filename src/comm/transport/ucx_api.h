#pragma once

// The part of UCX's binary interface that the transport uses. UCX reads only the fields that a
// structure's mask names, so each is declared up to the last one that is set.

#include <cstdint>

#include "comm/library.h"

namespace brazen::comm::ucx {

using Status = int8_t;
inline constexpr Status kOk = 0, kInProgress = 1, kLastError = -100;

struct ContextParams {
  uint64_t mask = 1 | 1 << 5;      // features, shared_by_threads
  uint64_t features = 1 | 1 << 4;  // tags, wake-up
  uint64_t unset[4] = {};
  int shared_by_threads = 1;
};

struct WorkerParams {
  uint64_t mask = 1;
  int thread_mode = 1;  // any thread, one at a time
};

struct EndpointParams {
  uint64_t mask = 1 | 1 << 1 | 1 << 2;
  const void* address;
  int error_mode = 1;  // Report a peer's failure. The default is to abort.
  void (*on_error)(void* argument, void* endpoint, Status status);
  void* argument;
};

struct RequestParams {
  static constexpr uint32_t kFlags = 1 << 4, kAlwaysRequest = 1 << 16, kForceClose = 1;
  uint32_t mask = 0, flags = 0;
  uint64_t unset[14] = {};
};

/// What starts an operation gives null if it is done, a small negative status, or a request.
inline bool is_error(const void* result) {
  return reinterpret_cast<uintptr_t>(result) >= static_cast<uintptr_t>(intptr_t{kLastError});
}

struct Api {
  Library library{"UCX 1.12 or later", {"libucp.so.0"}, "Debian's package is libucx0."};

  void (*version)(unsigned* major, unsigned* minor, unsigned* release) = library["ucp_get_version"];
  const char* (*status_string)(Status) = library["ucs_status_string"];
  Status (*config_read)(const char* prefix, const char* file,
                        void** config) = library["ucp_config_read"];
  Status (*config_modify)(void* config, const char* name,
                          const char* value) = library["ucp_config_modify"];
  void (*config_release)(void* config) = library["ucp_config_release"];
  Status (*init)(unsigned major, unsigned minor, const ContextParams*, const void* config,
                 void** context) = library["ucp_init_version"];
  void (*cleanup)(void* context) = library["ucp_cleanup"];

  Status (*worker_create)(void* context, const WorkerParams*,
                          void** worker) = library["ucp_worker_create"];
  void (*worker_destroy)(void* worker) = library["ucp_worker_destroy"];
  Status (*get_address)(void* worker, void** address,
                        size_t* bytes) = library["ucp_worker_get_address"];
  void (*release_address)(void* worker, void* address) = library["ucp_worker_release_address"];
  unsigned (*progress)(void* worker) = library["ucp_worker_progress"];
  Status (*get_event_fd)(void* worker, int* fd) = library["ucp_worker_get_efd"];
  Status (*arm)(void* worker) = library["ucp_worker_arm"];
  void* (*flush)(void* worker, const RequestParams*) = library["ucp_worker_flush_nbx"];

  Status (*endpoint_create)(void* worker, const EndpointParams*,
                            void** endpoint) = library["ucp_ep_create"];
  void* (*endpoint_close)(void* endpoint, const RequestParams*) = library["ucp_ep_close_nbx"];

  void* (*send)(void* endpoint, const void* data, size_t bytes, uint64_t tag,
                const RequestParams*) = library["ucp_tag_send_nbx"];
  decltype(send) send_sync = library["ucp_tag_send_sync_nbx"];
  void* (*recv)(void* worker, void* data, size_t bytes, uint64_t tag, uint64_t tag_mask,
                const RequestParams*) = library["ucp_tag_recv_nbx"];
  Status (*request_status)(void* request) = library["ucp_request_check_status"];
  void (*request_cancel)(void* worker, void* request) = library["ucp_request_cancel"];
  void (*request_free)(void* request) = library["ucp_request_free"];
};

}  // namespace brazen::comm::ucx
