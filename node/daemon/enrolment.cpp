#include "node/daemon/enrolment.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/file.hpp"
#include "gossip/address.hpp"
#include "node/api/folder.hpp"
#include "node/daemon/folder_lock.hpp"
#include "node/daemon/machine.hpp"
#include "node/daemon/settings_file.hpp"
#include "node/daemon/side_files.hpp"

namespace grid::node {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_file_bytes = 64 * kib, room_for_host_name = 40, suffix_digits = 6;

std::string hardware_file(const std::string& folder) { return folder + "/state/hardware"; }

std::vector<std::string> noted_hardware(const std::string& folder) {
    std::error_code unreadable;
    if (!fs::exists(hardware_file(folder), unreadable)) return {};
    return split_list(read_file(hardware_file(folder), max_file_bytes), "\n");
}

gossip::Token token_in(const std::string& path) {
    try {
        return gossip::parse_token(read_file(path, max_file_bytes));
    } catch (const Error& error) {
        throw Error{fmt::format("{}: {}", path, error.message), error.cure};
    }
}

}  // namespace

std::optional<std::string> set_clone_aside(const std::string& folder, const std::string& token_file) {
    const std::vector<std::string> then = noted_hardware(folder), now = gossip::hardware_addresses();
    if (then.empty() || now.empty() || std::ranges::find_first_of(then, now) != then.end())
        return std::nullopt;
    // With no way to join anew, it is more likely the same machine with other cards.
    if (std::error_code unreadable; !fs::exists(token_file, unreadable)) return std::nullopt;
    token_in(token_file);
    const FolderLock lock(folder);
    const std::string settings_path = folder + '/' + api::settings_file;
    Settings settings = load_settings(settings_path);
    save_settings(folder + "/state/" + api::settings_file, settings);
    settings.name = settings.listen = "";
    save_settings(settings_path, settings);
    // It is kept, since this may be the same disk in a new machine.
    const std::string aside = fmt::format("{}/state.cloned-{}", folder, wall_now() / 1s);
    fs::rename(folder + "/state", aside);
    return aside;
}

void note_hardware(const std::string& folder) {
    try {
        const std::vector<std::string> now = gossip::hardware_addresses();
        if (!now.empty() && now != noted_hardware(folder))
            replace_file(hardware_file(folder), join(now, "\n") + '\n', 0600);
    } catch (const Error&) {
        // Its disk is full, which it says elsewhere.
    }
}

std::optional<gossip::Token> token_if_needed(const std::string& folder, const std::string& path) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) return std::nullopt;
    if (S_ISREG(status.st_mode) && (status.st_mode & S_IRWXO) != 0)
        chmod(path.c_str(), status.st_mode & (S_IRWXU | S_IRWXG));  // or any job could read it
    if (const auto memory = load_pool_memory(folder + "/state"); memory && !memory->roster.pool.empty())
        return std::nullopt;
    return token_in(path);
}

std::string spare_name() {
    const std::vector<std::string> cards = gossip::hardware_addresses();
    const std::string mark = cards.empty() ? to_hex(random_bytes(suffix_digits)) : cards.front();
    return fmt::format("{}-{}", short_host_name().substr(0, room_for_host_name),
                       mark.substr(mark.size() - suffix_digits));
}

}  // namespace grid::node
