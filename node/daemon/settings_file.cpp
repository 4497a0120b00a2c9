#include "node/daemon/settings_file.hpp"

#include <toml++/toml.h>

#include <filesystem>
#include <set>
#include <sstream>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/spelling.hpp"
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

// A setting that is a list is typed with commas.
std::string typed_list(const toml::key& key, const toml::node& value) {
    if (!value.is_array() || !same_ignoring_case(key.str(), "writable")) return typed(key, value);
    std::vector<std::string> items;
    for (const toml::node& item : *value.as_array()) items.push_back(typed(key, item));
    return join(items, ",");
}

class SettingsReader {
public:
    explicit SettingsReader(const std::string& path) : path_(path) {}

    // `prefix` is for what TOML makes of desktop.input without quotes: a table named desktop.
    void read(const toml::table& table, const std::string& prefix = "", bool of_attributes = false) {
        for (const auto& [key, value] : table) {
            const std::string name = prefix + std::string(key.str());
            if (value.is_table() && !of_attributes && prefix.empty()) {
                const bool holds_attributes = same_ignoring_case(name, "attributes");
                read(*value.as_table(), holds_attributes ? "" : name + '.', holds_attributes);
                continue;
            }
            try {
                if (!seen_.emplace(of_attributes, lower(name)).second)
                    throw Error{printable(name) + " is set twice", "keep one; letter case does not count"};
                read_entry(name, typed_list(key, value), of_attributes, value.is_string());
            } catch (const Error& error) {
                throw Error{fmt::format("{}:{}: {}", path_, key.source().begin.line, error.message),
                            error.cure};
            }
        }
    }

    Settings settings;

private:
    void read_entry(const std::string& name, const std::string& text, bool is_attribute, bool is_text) {
        if (is_attribute) {
            settings.merge({}, {{name, is_text ? classad::quote(text) : text}});
        } else if (same_ignoring_case(name, "name")) {
            settings.name = text;
        } else if (same_ignoring_case(name, "listen")) {
            settings.listen = text;
        } else {
            settings.merge({{name, text}}, {});
        }
    }

    std::string path_;
    std::set<std::pair<bool, std::string>> seen_;
};

std::string cure_for(const toml::parse_error& error, std::string_view text) {
    if (error.description().find("dotted key") != std::string_view::npos)
        return R"(put quotes around a name that has a dot, as in "desktop.evict_after" = "10m")";
    for (auto line = error.source().begin.line; line > 1; --line) text.remove_prefix(text.find('\n') + 1);
    // A byte order mark may begin the file.
    if (text.starts_with("\ufeff")) text.remove_prefix(3);
    const std::string_view mark = typography_in(text.substr(0, text.find('\n')));
    if (!mark.empty()) return fmt::format("type that line again: it has {}", mark);
    return R"(save it as UTF-8, with lines like cpus = 4 and memory = "8G")";
}

}  // namespace

Settings load_settings(const std::string& path) {
    if (!std::filesystem::exists(path)) return {};
    const std::string text = read_file(path, max_settings_bytes);
    SettingsReader reader(path);
    try {
        reader.read(toml::parse(text));
    } catch (const toml::parse_error& error) {
        throw Error{fmt::format("{}:{}: {}", path, error.source().begin.line, printable(error.description())),
                    cure_for(error, text)};
    }
    return std::move(reader.settings);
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
         << "# Settings go above [attributes].\n"
         << table << '\n';
    replace_file(path, text.str(), 0644);
}

}  // namespace grid::node
