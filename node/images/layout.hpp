#pragma once

// An image as the pool keeps it: the files of an OCI layout, and a recipe beside them.

#include "job/image.hpp"
#include "store/blobs/manifest_writer.hpp"

namespace grid::node {

inline constexpr std::string_view layout_folder = "layout", recipe_file = "recipe";

// What a worker needs to know of an image without opening it.
struct Recipe {
    std::string id;  // grid's own hash of its blobs, which names its unpacked form
    std::vector<std::string> environment, entry_point, command;
    GRID_FIELDS(id, environment, entry_point, command)
};

// Where a layout has the blob with that digest.
std::string blob_path(std::string_view digest);

// The folder for that image among a batch's inputs. Users' files cannot be there, as their paths begin with
// /.
std::string folder_among_inputs(const job::ImageChoice& image);

// The files under `folder`, by their paths inside it.
store::Manifest files_under(const store::Manifest& manifest, const std::string& folder);

}  // namespace grid::node
