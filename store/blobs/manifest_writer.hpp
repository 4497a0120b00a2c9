#pragma once

#include <map>

#include "store/blobs/blob_files.hpp"
#include "store/blobs/manifest.hpp"

namespace grid::store {

// Blobs by id, kept for as long as this is.
using Blobs = std::map<Hash, BlobHandle>;

struct NewBlob {
    Blob blob;
    BlobHandle file;
};

struct NewFiles {
    FileSet set;  // with no holders yet
    std::vector<NewBlob> blobs;
    std::uint64_t bytes = 0;  // of all the files
};

// Turns a stream of files into blobs and their manifest. It hashes and writes, so it runs off the loop.
class ManifestWriter {
public:
    // Content up to this much, all files together, rides in the manifest.
    static constexpr std::size_t inline_bytes = 4 * kib;

    ManifestWriter(BlobFiles& files, std::size_t max_files) : files_(files), max_files_(max_files) {}

    // Where there are many small files, they then share blobs.
    void allow_packing() { packs_ = true; }

    void add_folder(std::string path, std::uint32_t mode);
    void begin_file(std::string path, std::uint32_t mode);
    void append(std::string_view data);
    void end_file();
    bool in_file() const { return open_.has_value(); }
    const std::vector<File>& files() const { return result_.set.manifest.files; }
    // Each of these adds one whose blob, if it has any, is elsewhere. Only the first counts its bytes.
    void add(File file);
    void add_known(File file) { result_.set.manifest.files.push_back(std::move(file)); }
    // Removes a file, or a folder with all that is in it. Paths in the result are as they were.
    NewFiles take(std::string_view path);
    // Of two entries with one path, the first is kept.
    NewFiles finish();

private:
    void write_chunk(std::string_view data);
    Blob end_blob();
    void end_pack();

    BlobFiles& files_;
    std::size_t max_files_;
    std::optional<File> open_;
    NewBlob growing_;
    std::string unwritten_;  // less than a chunk
    std::size_t inlined_ = 0;
    bool packs_ = false;
    std::string pack_;
    std::vector<std::size_t> packed_;  // the files that are in it
    NewFiles result_;
};

}  // namespace grid::store
