#pragma once

#include "engine/runner.h"

namespace brazen::engine {

/// Brings the draft model up to the chunks' tokens, and fills in the drafts that they ask of it.
/// It draws with the noise that the model will use, so that the two agree as often as they can.
void run_draft_model(Runner& runner, Chunks& chunks);

}  // namespace brazen::engine
