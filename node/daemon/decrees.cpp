#include "node/daemon/decrees.hpp"

#include "node/daemon/settings_file.hpp"
#include "store/records.hpp"

namespace grid::node {

bool follow_decrees(const store::Decrees& decrees, Environment& environment, const std::string& path,
                    Settings& settings) {
    const std::string record = store::key(LocalKey::decrees);
    auto followed = store::load<store::Decrees>(environment.database(), record).value_or(store::Decrees{});
    bool any = false;
    for (const auto& [key, decree] : decrees) {
        if (followed[key] == decree) continue;
        any = true;
        try {
            Settings changed = settings;
            changed.assign(key, decree.value);
            settings = std::move(changed);
            // Someone may have edited it since the start.
            Settings saved = load_settings(path);
            saved.assign(key, decree.value);
            save_settings(path, saved);
            followed[key] = decree;
            environment.log(fmt::format("the pool has set {} to \"{}\"", key, printable(decree.value)));
        } catch (const Error& error) {
            environment.log(
                fmt::format("cannot keep the pool's setting of {}: {}; {}", key, error.message, error.cure));
        }
    }
    if (any) store::save(environment.database(), record, followed);
    return any;
}

}  // namespace grid::node
