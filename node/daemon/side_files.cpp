#include "node/daemon/side_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sstream>

#include "base/file.hpp"
#include "base/text.hpp"
#include "store/records.hpp"
#include "store/rocks_database.hpp"

namespace grid::node {
namespace {

constexpr std::size_t max_runs = 256;
constexpr std::size_t max_side_file_bytes = 64 * mib;

template <class T>
void save_checked(const std::string& path, const T& value) {
    const std::string bytes = encode(value);
    replace_file(path, std::string(bytes_of(hash_of(bytes))) + bytes, 0600);
}

template <class T>
std::optional<T> load_checked(const std::string& path) {
    if (access(path.c_str(), F_OK) != 0) return T{};
    const std::string content = read_file(path, max_side_file_bytes);
    const std::string_view bytes = std::string_view(content).substr(std::min(sizeof(Hash), content.size()));
    if (!content.starts_with(bytes_of(hash_of(bytes)))) return std::nullopt;
    return decode<T>(bytes);
}

void refuse_if_newer(const std::string& state_folder, std::uint32_t level, const std::string& writer) {
    if (level <= store::format_level) return;
    throw Error{
        fmt::format("the data in {} is in format {}, written by {}, and this grid reads formats up to {}",
                    state_folder, level, writer, store::format_level),
        "nothing was changed; run that release of grid, or a later one"};
}

}  // namespace

FileStamp stamp_of(const std::string& path) {
    struct statx status {};
    if (statx(AT_FDCWD, path.c_str(), 0, STATX_INO | STATX_BTIME, &status) != 0)
        throw os_error("read " + path);
    const bool says = (status.stx_mask & STATX_BTIME) != 0;
    return {status.stx_ino, says ? status.stx_btime.tv_sec * 1'000'000'000 + status.stx_btime.tv_nsec : 0};
}

bool Lineage::admits(Run run) const {
    const bool forgotten = !runs.empty() && run.number < runs.front().number;
    return run.number == 0 || forgotten || std::ranges::count(runs, run) > 0;
}

void Lineage::add(Run run) {
    runs.push_back(run);
    if (runs.size() > max_runs) runs.erase(runs.begin());
}

std::optional<Lineage> load_lineage(const std::string& state_folder) {
    return load_checked<Lineage>(state_folder + "/lineage");
}

void save_lineage(const std::string& state_folder, const Lineage& lineage) {
    save_checked(state_folder + "/lineage", lineage);
}

std::optional<PoolMemory> load_pool_memory(const std::string& state_folder) {
    return load_checked<PoolMemory>(state_folder + "/roster");
}

void save_pool_memory(const std::string& state_folder, const PoolMemory& memory) {
    save_checked(state_folder + "/roster", memory);
}

std::uint32_t check_format(const std::string& state_folder) {
    const std::string path = state_folder + "/format";
    if (access(path.c_str(), F_OK) != 0) {
        if (const auto stored = store::peek_at_database(state_folder + "/db", store::key(LocalKey::format)))
            refuse_if_newer(state_folder, decode<std::uint32_t>(*stored), "a later release");
        return 0;
    }
    std::istringstream text(read_file(path, max_side_file_bytes));
    std::string label, program, release;
    std::uint32_t level = 0;
    if (!(text >> label >> level) || label != "format") {
        throw Error{path + " is damaged, so the format of this node's data is not known",
                    "delete that file; the node writes it again"};
    }
    text >> program >> release;
    refuse_if_newer(state_folder, level, release.empty() ? "a later release" : "grid " + printable(release));
    return level;
}

void save_format(const std::string& state_folder, std::uint32_t level, const std::string& release) {
    replace_file(state_folder + "/format", fmt::format("format {}\ngrid {}\n", level, release), 0600);
}

}  // namespace grid::node
