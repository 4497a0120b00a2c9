#pragma once

// What this machine can and cannot do for a node in `folder`, tried with the rights of this process.

#include <string>
#include <vector>

#include "base/fields.hpp"

namespace grid::node {

struct Diagnosis {
    std::string check;
    std::string result;  // ok; limited, if jobs run all the same; or failed
    std::string detail;
    std::string cure;
    GRID_FIELDS(check, result, detail, cure)
};

// Blocks.
std::vector<Diagnosis> examine_machine(const std::string& folder,
                                       const std::vector<std::string>& shared_folders);

}  // namespace grid::node
