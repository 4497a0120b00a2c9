#pragma once

#include "job/image.hpp"
#include "node/api/messages.hpp"

namespace grid::cli {

// For the registries of those images, from the files that `docker login`, podman and skopeo write.
api::Credentials credentials_for(const std::vector<job::ImageChoice>& images);

}  // namespace grid::cli
