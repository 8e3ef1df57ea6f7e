#pragma once

#include <cuda.h>

#include <functional>

/// For the stand-ins of libraries. If the stream is being captured, this keeps the work for the
/// graph and gives true. The work gives whether it succeeded.
bool brazen_simulator_capture(CUstream stream, const std::function<bool()>& work);
