#pragma once

#include <map>
#include <optional>
#include <string>

#include "job/batch.hpp"
#include "node/health/rules.hpp"

namespace grid::node {

// A node's own settings: what `grid up` was told, kept in node.toml.
struct Settings {
    using Typed = std::map<std::string, std::string>;

    std::string name;
    std::string listen;
    std::map<std::string, std::string> values;  // as typed, and checked
    job::Attributes attributes;                 // the machine's custom ones, each a literal

    // Takes what follows --set and --attr; an empty value restores the default. Throws Error.
    void merge(const Typed& settings, const Typed& typed_attributes);

    std::optional<std::int64_t> cpus() const;
    std::optional<std::uint64_t> size(const std::string& key) const;
    std::string zone() const;
    // Nothing for `auto`.
    std::optional<bool> desktop() const;
    bool cgroups() const;
    // The attribute.
    std::optional<std::size_t> gpus() const;
    SiteRules site_rules(std::string node_folder) const;
};

}  // namespace grid::node
