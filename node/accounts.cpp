#include "node/accounts.hpp"

#include <grp.h>
#include <pwd.h>

#include <array>
#include <charconv>

#include "base/units.hpp"

namespace grid::node {
namespace {

constexpr std::string_view nameless = "uid";
constexpr int max_groups = 1024;

using Strings = std::array<char, 16 * kib>;

std::optional<std::string> listed_name(uid_t uid) {
    passwd entry{};
    passwd* found = nullptr;
    Strings strings{};
    getpwuid_r(uid, &entry, strings.data(), strings.size(), &found);
    return found != nullptr ? std::optional<std::string>(entry.pw_name) : std::nullopt;
}

}  // namespace

std::string account_name(uid_t uid) {
    return listed_name(uid).value_or(std::string(nameless) + std::to_string(uid));
}

std::string owner_word(uid_t uid) { return listed_name(uid).value_or(std::to_string(uid)); }

std::optional<LocalAccount> find_account(const std::string& name) {
    passwd entry{};
    passwd* found = nullptr;
    Strings strings{};
    getpwnam_r(name.c_str(), &entry, strings.data(), strings.size(), &found);
    if (found != nullptr) {
        LocalAccount account{entry.pw_uid, entry.pw_gid, std::vector<gid_t>(max_groups)};
        int count = max_groups;
        getgrouplist(name.c_str(), entry.pw_gid, account.groups.data(), &count);
        account.groups.resize(static_cast<std::size_t>(std::min(count, max_groups)));
        return account;
    }
    uid_t uid = 0;
    if (name.starts_with(nameless))
        std::from_chars(name.data() + nameless.size(), name.data() + name.size(), uid);
    // Here the number may be someone else's.
    if (account_name(uid) != name) return std::nullopt;
    return LocalAccount{uid, uid};
}

}  // namespace grid::node
