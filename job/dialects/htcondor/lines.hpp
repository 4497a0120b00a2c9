#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "job/dialects/htcondor/messages.hpp"

namespace grid::job::htcondor {

inline constexpr auto npos = std::string_view::npos;
inline bool is_blank(char c) { return c == ' ' || c == '\t'; }

// A line with its continuations joined on.
struct Line {
    Place place;
    std::string text;
    std::vector<std::size_t> joints;  // where each continuation starts in `text`

    // The text from `start` on, trimmed and without trailing comments.
    std::string without_comments(std::size_t start = 0) const;
};

// Where white space and # start a comment, outside quotes; npos if nowhere.
std::size_t find_comment(std::string_view text, std::size_t start = 0);

class LineReader {
public:
    // Both must outlive the reader. Refuses what is not text.
    LineReader(std::string_view text, std::string_view file);

    // The next line as it stands, even if blank or a comment.
    std::optional<std::string_view> next_physical();
    // The next line that says something.
    std::optional<Line> next();
    // Of the last line read.
    const Place& place() const { return place_; }

private:
    std::string_view rest_;
    Place place_;
};

// Letters, digits, underscores and dots.
bool is_name_character(char c);
bool is_name(std::string_view text);
// Removes `word`, in any letter case, and the space after it, if `text` starts with that whole word.
bool take_word(std::string_view& text, std::string_view word);
// Without its surrounding double quotes, if it has both.
std::string_view unquoted(std::string_view text);

}  // namespace grid::job::htcondor
