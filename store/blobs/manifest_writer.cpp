#include "store/blobs/manifest_writer.hpp"

#include <future>
#include "base/codec.hpp"
#include "base/text.hpp"
#include "job/paths.hpp"

namespace grid::store {
namespace {

// Inline content, with room for names.
constexpr std::size_t max_logged_manifest_bytes = ManifestWriter::inline_bytes + 1 * kib;
// The first files keep blobs of their own, which other batches may share. A job that needs one file of a pack
// fetches it all, so packs are small.
constexpr std::size_t unpacked_files = 100, largest_packed_bytes = 32 * kib, pack_bytes = 256 * kib;
// Set-id and sticky bits never travel.
constexpr std::uint32_t kept_mode_bits = 0777;

}  // namespace

void ManifestWriter::add_folder(std::string path, std::uint32_t mode) {
    add({.path = std::move(path), .folder = true, .mode = mode});
}

void ManifestWriter::begin_file(std::string path, std::uint32_t mode) {
    GRID_ASSERT(!open_);
    open_ = File{.path = std::move(path), .mode = mode};
}

void ManifestWriter::append(std::string_view data) {
    while (unwritten_.size() + data.size() >= chunk_bytes) {
        const std::string_view rest = data.substr(0, chunk_bytes - unwritten_.size());
        write_chunk(unwritten_.empty() ? rest : unwritten_.append(rest));
        unwritten_.clear();
        data.remove_prefix(rest.size());
    }
    unwritten_ += data;
}

void ManifestWriter::end_file() {
    File file = *std::exchange(open_, std::nullopt);
    if (!growing_.file && inlined_ + unwritten_.size() <= inline_bytes) {
        inlined_ += unwritten_.size();
        file.data = std::exchange(unwritten_, {});
    } else if (packs_ && !growing_.file && unwritten_.size() <= largest_packed_bytes &&
               files().size() >= unpacked_files) {
        file.slice = {pack_.size(), unwritten_.size()};
        pack_ += std::exchange(unwritten_, {});
        packed_.push_back(files().size());
    } else {
        file.blob = end_blob();
    }
    add(std::move(file));
    if (pack_.size() >= pack_bytes) end_pack();
}

void ManifestWriter::end_pack() {
    if (packed_.empty()) return;
    const NewBlob& pack =
        result_.blobs.emplace_back(NewBlob{{pack_.size(), {hash_of(pack_)}}, files_.create()});
    files_.write(*pack.file, 0, std::exchange(pack_, {}));
    for (const std::size_t index : std::exchange(packed_, {}))
        result_.set.manifest.files[index].blob = pack.blob;
}

NewFiles ManifestWriter::take(std::string_view path) {
    end_pack();
    NewFiles taken;
    std::erase_if(result_.set.manifest.files, [&](const File& file) {
        if (!job::is_within(file.path, path)) return false;
        taken.bytes += taken.set.manifest.files.emplace_back(file).size();
        return true;
    });
    // Only a job's folder is filled from slices.
    for (File& file : taken.set.manifest.files) {
        if (!file.slice) continue;
        const auto pack = std::ranges::find(result_.blobs, file.blob->chunks,
                                            [](const NewBlob& each) -> auto& { return each.blob.chunks; });
        file.data = files_.read(*pack->file, file.slice->offset, file.slice->size);
        file.blob.reset();
        file.slice.reset();
    }
    result_.bytes -= taken.bytes;
    taken.blobs = result_.blobs;
    return taken;
}

NewFiles ManifestWriter::finish() {
    GRID_ASSERT(!open_);
    end_pack();
    auto& files = result_.set.manifest.files;
    std::ranges::stable_sort(files, {}, &File::path);
    files.erase(std::ranges::unique(files, {}, &File::path).begin(), files.end());
    if (const std::string listing = encode(result_.set.manifest);
        listing.size() > max_logged_manifest_bytes) {
        append(listing);
        result_.set = {.listing = end_blob()};
    }
    return std::move(result_);
}

void ManifestWriter::write_chunk(std::string_view data) {
    if (!growing_.file) growing_.file = files_.create();
    // The two take about as long, so a whole chunk is worth a thread.
    auto hash = std::async(data.size() == chunk_bytes ? std::launch::async : std::launch::deferred,
                           [data] { return hash_of(data); });
    files_.write(*growing_.file, growing_.blob.size, data);
    growing_.blob.size += data.size();
    growing_.blob.chunks.push_back(hash.get());
}

Blob ManifestWriter::end_blob() {
    if (!unwritten_.empty()) write_chunk(unwritten_);
    unwritten_.clear();
    return result_.blobs.emplace_back(std::exchange(growing_, {})).blob;
}

void ManifestWriter::add(File file) {
    if (result_.set.manifest.files.size() >= max_files_) {
        throw Error{fmt::format("there are more than {} files", max_files_), "pack them into an archive",
                    "too_large"};
    }
    file.mode &= kept_mode_bits;
    result_.bytes += file.size();
    result_.set.manifest.files.push_back(std::move(file));
}

}  // namespace grid::store
