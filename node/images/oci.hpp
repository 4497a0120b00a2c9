#pragma once

// Reads the JSON of OCI and Docker images. It comes from outside, so each function may throw Error.

#include <functional>

#include "node/images/tools.hpp"

namespace grid::node {

std::string digest_of_document(std::string_view text);

// If the document lists an image for each of several systems, the digest of the one for this machine.
std::optional<std::string> own_platforms_manifest(const std::string& document);
std::vector<std::string> layers_in(const std::string& manifest);

struct LayoutFacts {
    ImageOutline outline;
    std::vector<std::string> paths;  // of the files that the image needs
    Recipe recipe;                   // without its id
};
// Of a layout with one image.
LayoutFacts read_layout(const std::function<std::string(const std::string& path)>& read);

// Docker's config.json, for one registry.
std::string auth_file(const std::string& registry, const std::string& credentials);

}  // namespace grid::node
