#pragma once

#include "transforms/tape.h"

namespace brazen {

/// A function that has been traced on placeholders, for `compile` and for export.
struct Staged {
  Tape tape;
  /// The tape is right for inputs of any lengths that its ops' rules accept.
  bool serves_any_shape;
  /// No constant belongs to a transform that is still running, so the tape may outlive the call.
  bool is_closed;
};

Staged stage(const Function& function, const Arrays& examples);

}  // namespace brazen
