#include "job/dialects/htcondor/lines.hpp"

#include <algorithm>
#include <cctype>

#include "base/text.hpp"

namespace grid::job::htcondor {
namespace {

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

std::size_t closing_quote(std::string_view text, std::size_t open) {
    for (auto at = text.find(text[open], open + 1); at != npos; at = text.find(text[open], at + 1)) {
        if (text[at - 1] != '\\') return at;
    }
    return npos;
}

}  // namespace

std::size_t find_comment(std::string_view text, std::size_t start) {
    if (text.find('#', start) == npos) return npos;
    std::string unpaired;  // remembered, so that a line of stray quotes is searched only once
    for (std::size_t at = start; at < text.size(); ++at) {
        const char c = text[at];
        if (c == '#' && at > 0 && is_blank(text[at - 1])) return at;
        const bool apostrophe = c == '\'' && at > 0 && is_name_character(text[at - 1]);
        if ((c != '"' && c != '\'') || apostrophe || unpaired.find(c) != npos) continue;
        const std::size_t end = closing_quote(text, at);
        if (end == npos) {
            unpaired += c;
        } else {
            at = end;
        }
    }
    return npos;
}

std::string Line::without_comments(std::size_t start) const {
    std::string kept;
    while (start < text.size()) {
        const std::size_t comment = find_comment(text, start);
        kept.append(text, start, comment - start);
        const auto joint = std::ranges::upper_bound(joints, comment);
        start = joint == joints.end() ? text.size() : *joint;
    }
    return std::string(trim(kept));
}

LineReader::LineReader(std::string_view text, std::string_view file) : rest_(text), place_{file, 0} {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        fail({file, 1}, "the file is in UTF-16, which some editors call Unicode", "save it as UTF-8");
    }
    if (const auto nul = text.find('\0'); nul != npos) {
        const auto line = static_cast<std::uint32_t>(std::ranges::count(text.substr(0, nul), '\n') + 1);
        fail({file, line}, "the file holds a NUL byte, so it is UTF-16, a workbook or not text at all",
             "check that it is the right file, and save it as UTF-8 text");
    }
    if (text.starts_with(byte_order_mark)) rest_.remove_prefix(byte_order_mark.size());
}

std::optional<std::string_view> LineReader::next_physical() {
    if (rest_.empty()) return std::nullopt;
    const auto end = std::ranges::find_if(rest_, [](char c) { return c == '\n' || c == '\r'; });
    const std::string_view line(rest_.begin(), end);
    rest_.remove_prefix(line.size());
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<std::size_t>(1, rest_.size()));
    ++place_.line;
    return line;
}

std::optional<Line> LineReader::next() {
    std::optional<Line> line;
    while (const auto physical = next_physical()) {
        std::string_view text = trim(*physical);
        const bool is_comment = text.starts_with('#');
        if (!line && (text.empty() || is_comment)) continue;
        const bool continues = text.ends_with('\\');
        if (continues) text.remove_suffix(1);
        if (!line) {
            line = Line{place_, std::string(text)};
        } else if (!is_comment) {
            line->joints.push_back(line->text.size());
            line->text += text;
        }
        if (!continues) break;
    }
    return line;
}

bool is_name_character(char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.';
}

bool is_name(std::string_view text) { return !text.empty() && std::ranges::all_of(text, is_name_character); }

bool take_word(std::string_view& text, std::string_view word) {
    if (!same_ignoring_case(text.substr(0, word.size()), word)) return false;
    const std::string_view rest = text.substr(word.size());
    if (!rest.empty() && std::string_view(" \t([:").find(rest[0]) == npos) return false;
    text = trim(rest);
    return true;
}

std::string_view unquoted(std::string_view text) {
    const bool quoted = text.size() >= 2 && text.front() == '"' && text.back() == '"';
    return quoted ? text.substr(1, text.size() - 2) : text;
}

}  // namespace grid::job::htcondor
