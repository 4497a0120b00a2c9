#include "node/images/layout.hpp"

#include "base/codec.hpp"

namespace grid::node {

std::string blob_path(std::string_view digest) {
    return fmt::format("{}/blobs/sha256/{}", layout_folder, digest.substr(digest.find(':') + 1));
}

std::string folder_among_inputs(const job::ImageChoice& image) {
    constexpr std::size_t enough_bytes = 12;
    return "image-" +
           to_hex(bytes_of(hash_of(encode(std::pair{image.name, image.archive}))).substr(0, enough_bytes));
}

store::Manifest files_under(const store::Manifest& manifest, const std::string& folder) {
    store::Manifest inner;
    for (const store::File& file : manifest.below(folder))
        inner.files.emplace_back(file).path.erase(0, folder.size() + 1);
    return inner;
}

}  // namespace grid::node
