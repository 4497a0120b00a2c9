#include "job/dialects/htcondor/messages.hpp"

#include <algorithm>

#include "base/spelling.hpp"
#include "base/text.hpp"

namespace grid::job::htcondor {
namespace {

constexpr std::size_t max_warnings = 50;  // about a screenful
constexpr std::size_t max_shown = 100;    // about a line

}  // namespace

std::string Place::text() const { return fmt::format("{}:{}", printable(file), line); }

void fail(const Place& place, std::string_view message, std::string cure) {
    if (const std::string_view mark = typography_in(message); !mark.empty())
        cure = fmt::format("it has {}, so type it again if it was pasted; or else {}", mark, cure);
    throw Error{fmt::format("{}: {}", place.text(), message), std::move(cure)};
}

std::string shown(std::string_view text) {
    if (text.size() <= max_shown) return fmt::format("`{}`", printable(text));
    std::size_t end = max_shown;
    while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // not inside a UTF-8 character
    return fmt::format("`{}...`", printable(text.substr(0, end)));
}

void Warnings::add(const Place& place, std::string_view topic, std::string_view message) {
    if (is_full() || !seen_.emplace(place.file, place.line, topic).second) return;
    if (messages_.size() == max_warnings) message = "more warnings follow, and are left out";
    messages_.push_back(fmt::format("{}: {}", place.text(), message));
}

bool Warnings::is_full() const { return messages_.size() > max_warnings; }

std::vector<std::string> Warnings::take() { return std::move(messages_); }

}  // namespace grid::job::htcondor
