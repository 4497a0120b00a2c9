#include "job/dialects/scripts/options.hpp"

#include <fmt/format.h>
#include <getopt.h>

#include <algorithm>
#include <list>

#include <map>
#include "base/error.hpp"
#include "base/number.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"

namespace grid::job::scripts {
namespace {

std::string dashed(const std::string& name, bool are_long) {
    return (are_long && name.size() > 1 ? "--" : "-") + name;
}

[[noreturn]] void refuse_unknown(const Options& options, const std::string& word, bool are_long) {
    const std::string typed = word.substr(0, std::min<std::size_t>(word.find('='), 80));
    std::vector<std::string> names;
    for (const Option& option : options) {
        for (const std::string& name : split_list(option.names, " ")) {
            // A shorter one is near to anything.
            if (name.size() > 3) names.push_back(dashed(name, are_long));
        }
    }
    // Two slips would make --time of --name.
    const auto nearest = nearest_name(typed, names, typed.size() > 6 ? 2 : 1);
    throw Error{"there is no option " + printable(typed),
                nearest ? fmt::format("did you mean {}?", *nearest)
                        : "remove it; --help lists the options that grid knows",
                "usage"};
}

[[noreturn]] void refuse_bare(const std::string& word) {
    throw Error{printable(word) + " needs a value", "give it one", "usage"};
}

void take(const Option& option, const std::string& name, const std::string& value) {
    try {
        option.take(value);
    } catch (const Error& error) {
        throw Error{fmt::format("{}: {}", name, error.message), error.cure, "usage"};
    }
}

}  // namespace

Words take_long_options(const Options& options, Words words, bool anywhere) {
    constexpr int first_long = 256;
    std::string letters = anywhere ? ":" : "+:";
    std::list<std::string> names;
    std::vector<option> longs;
    std::map<int, std::pair<const Option*, std::string>> by_code;
    for (const Option& each : options) {
        const int argument = each.value == nullptr ? no_argument
                             : *each.value == '?'  ? optional_argument
                                                   : required_argument;
        for (std::string& name : split_list(each.names, " ")) {
            const int code = name.size() == 1 ? name.front() : first_long + static_cast<int>(longs.size());
            by_code[code] = {&each, dashed(name, true)};
            if (name.size() == 1) letters += name + std::string(argument, ':');
            if (name.size() > 1)
                longs.push_back({names.emplace_back(std::move(name)).c_str(), argument, nullptr, code});
        }
    }
    longs.emplace_back();
    words.emplace(words.begin());
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);

    optind = opterr = 0;
    for (int code = 0; (code = getopt_long(static_cast<int>(words.size()), argv.data(), letters.c_str(),
                                           longs.data(), nullptr)) != -1;) {
        if (code == ':') refuse_bare(by_code.at(optopt).second);
        if (code == '?')
            refuse_unknown(options,
                           optopt > 0 && optopt < first_long ? std::string{'-', static_cast<char>(optopt)}
                                                             : argv[optind - 1],
                           true);
        take(*by_code.at(code).first, by_code.at(code).second, optarg != nullptr ? optarg : "");
    }
    return {argv.begin() + optind, argv.end() - 1};
}

Words take_dashed_options(const Options& options, const Words& words) {
    const auto named = [&](std::string_view name) {
        return std::ranges::find_if(options, [&](const Option& each) {
            return std::ranges::count(split_list(each.names, " "), name) > 0;
        });
    };
    auto next = words.begin();
    for (; next != words.end() && next->size() > 1 && next->starts_with('-'); ++next) {
        const std::string word = *next == "--help" ? "-h" : *next;
        if (const auto option = named(word.substr(1)); option != options.end()) {
            if (option->value != nullptr && ++next == words.end()) refuse_bare(word);
            take(*option, word, option->value != nullptr ? *next : "");
            continue;
        }
        // As in -n4, or -R"span[hosts=1]".
        const auto option = named(word.substr(1, 1));
        const bool is_joined = word.size() > 2 && (std::isdigit(static_cast<unsigned char>(word[2])) != 0 ||
                                                   word.find('[') != std::string::npos);
        if (option == options.end() || option->value == nullptr || !is_joined)
            refuse_unknown(options, word, false);
        take(*option, word.substr(0, 2), word.substr(2));
    }
    return {next, words.end()};
}

std::string help_for(const Options& options, bool are_long) {
    std::string text;
    for (const Option& option : options) {
        if (option.help == nullptr) continue;
        Words names = split_list(option.names, " ");
        for (std::string& name : names) name = dashed(name, are_long);
        const bool has_value = option.value != nullptr && *option.value != '?';
        text +=
            fmt::format("  {:34} {}\n",
                        join(names, ", ") + (has_value ? std::string(" ") + option.value : ""), option.help);
    }
    return text;
}

std::int64_t number_in(std::string_view text, std::int64_t least, std::int64_t most) {
    if (const auto number = parse_number(text, least, most)) return *number;
    const bool is_variable = text.find('$') != std::string_view::npos;
    throw Error{
        fmt::format("\"{}\" is not a whole number from {} to {}", printable(text.substr(0, 80)), least, most),
        is_variable ? "no shell reads a directive; give the option on the command line instead" : "write one",
        "usage"};
}

}  // namespace grid::job::scripts
