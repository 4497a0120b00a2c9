// Argument and environment strings. In HTCondor's second syntax, white space separates words, single quotes
// group them, and a doubled quote inside quotes is a quote. Its first syntax has no quoting.

#include <map>

#include "job/classad/functions.hpp"

namespace grid::classad {
namespace {

using Words = std::vector<std::string>;
using Environment = std::map<std::string, std::string>;

constexpr std::string_view blanks = " \t\r\n";

bool separates_words(char c) { return blanks.find(c) != std::string_view::npos; }

// Nothing if a quote is left open.
std::optional<Words> split_words(std::string_view text) {
    Words words;
    bool quoted = false;
    bool in_word = false;
    for (std::size_t i = 0; i < text.size(); ++i) {
        if (!quoted && separates_words(text[i])) {
            in_word = false;
            continue;
        }
        if (!in_word) words.emplace_back();
        in_word = true;
        if (text[i] != '\'') {
            words.back() += text[i];
        } else if (quoted && text.substr(i).starts_with("''")) {
            words.back() += text[++i];
        } else {
            quoted = !quoted;
        }
    }
    if (quoted) return std::nullopt;
    return words;
}

// Like HTCondor, it quotes only the runs of characters that need it.
std::string quote_word(std::string_view word) {
    if (word.empty()) return "''";
    std::string out;
    bool quoted = false;
    for (const char c : word) {
        if (quoted != (separates_words(c) || c == '\'')) {
            out += '\'';
            quoted = !quoted;
        }
        out.append(c == '\'' ? 2 : 1, c);
    }
    if (quoted) out += '\'';
    return out;
}

// The optional second argument: 1 or 2, or else 0.
std::int64_t syntax_version(const Call& call) {
    if (call.size() == 1) return 2;
    const auto* version = call[1].get<std::int64_t>();
    return version && (*version == 1 || *version == 2) ? *version : 0;
}

Value list_to_args(const Call& call) {
    const std::int64_t version = syntax_version(call);
    if (!call[0].get<List>() || version == 0) return error_value();
    Words words;
    for (const Value& item : **call[0].get<List>()) {
        const auto* word = item.get<std::string>();
        if (!word || (version == 1 && std::ranges::any_of(*word, separates_words))) return error_value();
        words.push_back(version == 1 ? *word : quote_word(*word));
    }
    return {join(words, " ")};
}

Value args_to_list(const Call& call) {
    const std::int64_t version = syntax_version(call);
    if (!call[0].get<std::string>() || version == 0) return error_value();
    call.budget().spend_steps(call.string(0).size());
    auto words = version == 1 ? split_list(call.string(0), blanks) : split_words(call.string(0));
    if (!words) return error_value();
    std::vector<Value> items;
    for (std::string& word : *words) items.push_back({std::move(word)});
    return list_value(std::move(items));
}

bool assign(const Words& assignments, Environment& environment) {
    for (const std::string& word : assignments) {
        const std::size_t equals = word.find('=');
        if (equals == 0 || equals == std::string::npos) return false;
        environment[word.substr(0, equals)] = word;
    }
    return true;
}

Value environment_text(const Environment& environment) {
    Words words;
    for (const auto& [name, assignment] : environment) words.push_back(quote_word(assignment));
    return {join(words, " ")};
}

Value env_v1_to_v2(const Call& call) {
    if (call.any_undefined()) return {};
    call.budget().spend_steps(call.string(0).size());
    Environment environment;
    if (!call.all_strings() || !assign(split_list(call.string(0), ";\n"), environment)) return error_value();
    return environment_text(environment);
}

Value merge_environment(const Call& call) {
    Environment environment;
    for (const Value& value : call.values) {
        if (is_undefined(value)) continue;
        const auto* text = value.get<std::string>();
        if (!text) return error_value();
        call.budget().spend_steps(text->size());
        const auto words = split_words(*text);
        if (!words || !assign(*words, environment)) return error_value();
    }
    return environment_text(environment);
}

constexpr auto argument_table = std::to_array<Function>({
    {"listToArgs", 1, 2, list_to_args},
    {"argsToList", 1, 2, args_to_list},
    {"envV1ToV2", 1, 1, env_v1_to_v2},
    {"mergeEnvironment", 0, Function::many, merge_environment},
});

}  // namespace

std::span<const Function> argument_functions() { return argument_table; }

}  // namespace grid::classad
