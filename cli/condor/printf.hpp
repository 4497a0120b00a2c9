#pragma once

#include "job/classad/classad.hpp"

namespace grid::cli::condor {

// A string without its quotes, and a real with no more digits than it needs.
std::string plain_text(const classad::Value& value);

// For -format: the format's one conversion, if it has any, gets the value. An undefined value prints nothing
// at all, unless the conversion is %v or %V. Throws Error for a format that printf would not take.
std::string formatted(const std::string& format, const classad::Value& value);

}  // namespace grid::cli::condor
