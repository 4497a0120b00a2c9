#include "cli/credentials.hpp"

#include <unistd.h>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "cli/output.hpp"

namespace grid::cli {
namespace {

constexpr std::size_t max_auth_file_bytes = 1 * mib;

// In the order in which skopeo reads them.
std::vector<std::string> auth_files() {
    constexpr std::pair<const char*, const char*> places[] = {{"REGISTRY_AUTH_FILE", ""},
                                                              {"XDG_RUNTIME_DIR", "/containers/auth.json"},
                                                              {"XDG_CONFIG_HOME", "/containers/auth.json"},
                                                              {"HOME", "/.config/containers/auth.json"},
                                                              {"DOCKER_CONFIG", "/config.json"},
                                                              {"HOME", "/.docker/config.json"}};
    std::vector<std::string> paths;
    for (const auto& [variable, rest] : places) {
        const char* start = std::getenv(variable);
        if (start == nullptr) continue;
        if (std::string path = std::string(start) + rest; access(path.c_str(), F_OK) == 0)
            paths.push_back(std::move(path));
    }
    return paths;
}

// A key may be a URL, as Docker writes it, or name a part of a registry, as podman allows.
bool covers(std::string key, const job::ImageName& image) {
    key = lower(key);
    if (const auto scheme = key.find("://"); scheme != std::string::npos) {
        key.erase(0, scheme + 3);
        key = key.substr(0, key.find('/'));
    }
    if (key == "index.docker.io") key = "docker.io";
    return (image.place() + '/').starts_with(key.ends_with('/') ? key : key + '/');
}

std::string credentials_in(const std::string& path, const job::ImageName& image) {
    try {
        const auto file = nlohmann::json::parse(read_file(path, max_auth_file_bytes));
        if (!file.contains("auths")) return "";
        std::string found;
        for (const auto& [key, entry] : file.at("auths").items()) {
            if (!covers(key, image)) continue;
            found = entry.value("auth", "");  // keys are sorted, so the most particular is the last
            if (!entry.value("identitytoken", "").empty()) {
                warn(
                    fmt::format("{} has an identity token for {}, which grid does not use; log in with a "
                                "password or an access token",
                                path, image.registry));
                found.clear();
            } else if (found.empty()) {
                warn(fmt::format("{} leaves the password for {} to a helper, which grid does not ask", path,
                                 image.registry));
            }
        }
        return found;
    } catch (const nlohmann::json::exception&) {
        warn(fmt::format("{} is not a valid credentials file, and is passed over; log in again to mend it",
                         path));
    } catch (const Error& error) {
        warn(error.message);
    }
    return "";
}

}  // namespace

api::Credentials credentials_for(const std::vector<job::ImageChoice>& images) {
    api::Credentials all;
    for (const job::ImageChoice& image : images) {
        if (!image.archive.empty()) continue;
        const job::ImageName name = job::ImageName::parse(image.name);
        for (const std::string& path : auth_files()) {
            if (all.contains(name.registry)) break;
            if (std::string found = credentials_in(path, name); !found.empty())
                all[name.registry] = std::move(found);
        }
    }
    return all;
}

}  // namespace grid::cli
