#pragma once

// The secret of a job that was given none.

#include <string>

#include "brazen/comm.h"

namespace brazen::comm {

/// The text of a private file of the user's, which is made on first use, followed by whatever may
/// tell two of the user's jobs apart. Throws a Failure if the file cannot be made or trusted.
std::string default_secret(const Config& config);

/// What ranks must have in common for their default secrets to be equal, as a sentence.
std::string default_secret_advice();

}  // namespace brazen::comm
