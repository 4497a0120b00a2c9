#include "cli/condor/flags.hpp"
#include <fmt/format.h>
#include "base/number.hpp"
#include "base/text.hpp"
#include "cli/compat.hpp"
#include "cli/output.hpp"
#include "cli/suggestions.hpp"

namespace grid::cli::condor {

Flags::Flags(std::string command, std::string operands, Arguments words)
    : command_(std::move(command)), operands_(std::move(operands)), words_(std::move(words)) {}

void Flags::add(std::string_view name, const char* values, const char* help, bool has_modifiers, Take take) {
    std::string whole(name);
    std::erase(whole, '|');
    known_.push_back(
        {whole, std::min(name.find('|'), whole.size()), values, help, has_modifiers, std::move(take)});
}

void Flags::flag(std::string_view name, const char* help, const std::function<void()>& take) {
    add(name, "", help, false, [take](const std::string&) { take(); });
}

void Flags::flag(std::string_view name, const char* help, bool& target) {
    flag(name, help, [&target] { target = true; });
}

void Flags::option(std::string_view name, const char* value, const char* help, const Take& take) {
    add(name, value, help, false, [this, take](const std::string&) { take(next()); });
}

void Flags::custom(std::string_view name, const char* values, const char* help, const Take& take) {
    add(name, values, help, true, take);
}

void Flags::parse(const Take& operand) {
    flag("h|elp", "print this", [this] {
        print(usage() + example_of(command_));
        throw Helped{};
    });
    while (at_ < words_.size()) {
        current_ = words_[at_++];
        if (!current_.starts_with('-') || current_ == "-" || parse_number<std::int64_t>(current_)) {
            operand(current_);
            continue;
        }
        const std::string typed = current_.substr(current_.starts_with("--") ? 2 : 1);
        const std::size_t colon = typed.find(':');
        const std::string name = lower(typed.substr(0, colon));
        const auto found = std::ranges::find_if(known_, [&](const Known& each) {
            return name.size() >= each.shortest && each.name.starts_with(name) &&
                   (each.has_modifiers || colon == std::string::npos);
        });
        if (found == known_.end()) {
            std::vector<std::string> names;
            std::ranges::transform(known_, std::back_inserter(names), &Known::name);
            const auto nearest = likely_name(name, names);
            throw Error{fmt::format("grid's {} does not support {}", command_, current_),
                        fmt::format("{}`{} -help` lists what it does",
                                    nearest ? fmt::format("did you mean -{}? ", *nearest) : "", command_)};
        }
        found->take(colon == std::string::npos ? "" : typed.substr(colon + 1));
    }
}

std::string Flags::next() {
    if (at_ == words_.size())
        throw Error{current_ + " lacks a value", fmt::format("see `{} -help`", command_)};
    return words_[at_++];
}

Arguments Flags::until_flag() {
    Arguments values{next()};
    std::ranges::move(operands(), std::back_inserter(values));
    return values;
}

Arguments Flags::operands() {
    Arguments values;
    while (at_ < words_.size() && !words_[at_].starts_with('-')) values.push_back(next());
    return values;
}

std::string Flags::usage() const {
    std::string text = fmt::format("Usage: {} [options] {}\n", command_, operands_);
    for (const Known& each : known_)
        text += fmt::format("  {:28} {}\n", '-' + each.name + ' ' + each.values, each.help);
    return text;
}

std::uint64_t count_after(std::string_view flag, const std::string& text) {
    if (const auto number = parse_number<std::int64_t>(text); number && *number >= 0)
        return static_cast<std::uint64_t>(*number);
    throw Error{fmt::format("{} is followed by \"{}\"", flag, text), "give a whole number from 0"};
}

void complain(const std::string& text) {
    flush_output();
    std::fputs(text.c_str(), stderr);
}

int run(int (*command)(const Arguments&), const Arguments& words) {
    try {
        return command(words);
    } catch (const Flags::Helped&) {
        return 0;
    } catch (const Error& error) {
        complain(fmt::format("ERROR: {}\n{}\n", printable(error.message), printable(error.cure)));
        return exit_failed;
    }
}

int version(const Arguments& words) {
    Flags("condor_version", "", words).parse([](const std::string& word) {
        throw Error{"condor_version takes no " + word, "leave it out"};
    });
    // That of the release whose commands these imitate.
    print("$CondorVersion: 23.9.6 2024-08-08 BuildID: grid-" GRID_VERSION
          " $\n$CondorPlatform: X86_64-Linux $\n");
    return 0;
}

}  // namespace grid::cli::condor
