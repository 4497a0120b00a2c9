#include "node/daemon/settings_file.hpp"

#include <toml++/toml.h>

#include <filesystem>
#include <sstream>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/units.hpp"

namespace grid::node {
namespace {

constexpr std::size_t max_settings_bytes = 1 * mib;

// As it would be typed on the command line.
std::string typed(const toml::key& key, const toml::node& value) {
    if (const auto* text = value.as_string()) return text->get();
    if (const auto* flag = value.as_boolean()) return flag->get() ? "true" : "false";
    if (const auto* integer = value.as_integer()) return std::to_string(integer->get());
    if (const auto* real = value.as_floating_point()) return classad::Value{real->get()}.text();
    throw Error{fmt::format("{} is not a single value", printable(key.str())),
                "write text in quotes, a number, true or false"};
}

void read_entry(Settings& settings, const toml::key& key, const toml::node& value, bool is_attribute) {
    const std::string name(key.str()), text = typed(key, value);
    if (is_attribute) {
        settings.merge({}, {{name, value.is_string() ? classad::quote(text) : text}});
    } else if (same_ignoring_case(name, "name")) {
        settings.name = text;
    } else if (same_ignoring_case(name, "listen")) {
        settings.listen = text;
    } else {
        settings.merge({{name, text}}, {});
    }
}

void read_table(Settings& settings, const toml::table& table, bool of_attributes, const std::string& path) {
    for (const auto& [key, value] : table) {
        if (!of_attributes && value.is_table() && same_ignoring_case(key.str(), "attributes")) {
            read_table(settings, *value.as_table(), true, path);
            continue;
        }
        try {
            // What TOML makes of desktop.input without quotes.
            if (!of_attributes && value.is_table() && same_ignoring_case(key.str(), "desktop")) {
                for (const auto& [part, inner] : *value.as_table())
                    settings.merge({{"desktop." + std::string(part.str()), typed(part, inner)}}, {});
                continue;
            }
            read_entry(settings, key, value, of_attributes);
        } catch (const Error& error) {
            throw Error{fmt::format("{}:{}: {}", path, key.source().begin.line, error.message), error.cure};
        }
    }
}

}  // namespace

Settings load_settings(const std::string& path) {
    Settings settings;
    if (!std::filesystem::exists(path)) return settings;
    try {
        read_table(settings, toml::parse(read_file(path, max_settings_bytes)), false, path);
    } catch (const toml::parse_error& error) {
        throw Error{fmt::format("{}:{}: {}", path, error.source().begin.line, printable(error.description())),
                    R"(save it as UTF-8, with lines like cpus = 4 and memory = "8G")"};
    }
    return settings;
}

void save_settings(const std::string& path, const Settings& settings) {
    toml::table table, attributes;
    if (!settings.name.empty()) table.insert("name", settings.name);
    if (!settings.listen.empty()) table.insert("listen", settings.listen);
    for (const auto& [key, value] : settings.values) table.insert(key, value);
    if (const auto cpus = settings.cpus()) table.insert_or_assign("cpus", *cpus);
    for (const auto& [name, source] : settings.attributes) {
        const classad::Value value = *classad::Expr::parse(source).as_literal();
        if (const auto* text = value.get<std::string>()) attributes.insert(name, *text);
        if (const auto* flag = value.get<bool>()) attributes.insert(name, *flag);
        if (const auto* integer = value.get<std::int64_t>()) attributes.insert(name, *integer);
        if (const auto* real = value.get<double>()) attributes.insert(name, *real);
    }
    table.insert("attributes", std::move(attributes));
    std::ostringstream text;
    text << "# Read when the node starts, and written again when `grid up` is given flags.\n"
         << table << '\n';
    replace_file(path, text.str(), 0644);
}

}  // namespace grid::node
