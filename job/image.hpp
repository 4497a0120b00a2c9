#pragma once

// The container image that a job names.

#include <optional>

#include "job/batch.hpp"

namespace grid::job {

// "sha256:" and 64 digits.
bool is_digest(std::string_view text);

// As Docker reads one: "python" is docker.io/library/python:latest.
struct ImageName {
    std::string registry;  // a host, perhaps with a port
    std::string repository;
    std::string version;  // ":TAG" or "@DIGEST"

    // Throws Error.
    static ImageName parse(std::string_view text);
    // Throws Error for a tag that only an imported image can have.
    void check_for_registry() const;
    std::string place() const { return registry + '/' + repository; }
    std::string text() const { return place() + version; }
    bool is_digest() const { return version.starts_with('@'); }
};

struct ImageChoice {
    std::string name;     // as written
    std::string archive;  // the Input::source that holds it, unless it is known by its name
    auto operator<=>(const ImageChoice&) const = default;
};

inline constexpr std::size_t max_batch_images = 32;

// Each throws Error for an image of a kind that grid cannot run.
std::optional<ImageChoice> image_of(const classad::Ad& ad);
std::vector<ImageChoice> images_of(BatchReader& jobs);

}  // namespace grid::job
