#pragma once

namespace brazen::python {

/// The class of `random.state`. It holds nothing: at each use it stands for a list of one array,
/// the calling thread's key, which `random::state()` reads and `random::set_state()` replaces.
struct RandomState {};

}  // namespace brazen::python
