#pragma once

namespace brazen::cuda {

/// Puts each kernel's time on the GPU in the timeline, or says on stderr why it cannot.
void trace_activity();

}  // namespace brazen::cuda
