#pragma once

// This machine's accounts. A look-up may go over the network. Any thread may call.

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace grid::node {

// "uid1234" for an account with no name.
std::string account_name(uid_t uid);
// Its name, or else its number: what chown takes.
std::string owner_word(uid_t uid);

struct LocalAccount {
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;
};
// The reverse of account_name.
std::optional<LocalAccount> find_account(const std::string& name);

}  // namespace grid::node
