#pragma once

// The loaded UCX, and how it is set up for a job.

#include <memory>

#include "brazen/comm.h"
#include "comm/transport/ucx_api.h"

namespace brazen::comm::ucx {

const Api& api();
void check(Status status, const char* action);
std::shared_ptr<void> open_context(const Config& config);

}  // namespace brazen::comm::ucx
