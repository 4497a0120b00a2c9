#include "cli/terminal.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <cwchar>

namespace grid::cli {
namespace {

constexpr std::size_t usual_columns = 80, usual_rows = 24;
constexpr std::string_view cut_mark = "...";

std::string_view variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

struct Character {
    std::size_t bytes = 1, width = 1;
};

// A byte that is not UTF-8 is drawn as one mark.
Character first_of(std::string_view text) {
    if (static_cast<unsigned char>(text.front()) < 0x80) return {};
    // The user's own locale may be C, which knows no widths.
    static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    const locale_t own = uselocale(unicode);
    wchar_t code = 0;
    std::mbstate_t state{};
    const std::size_t bytes = std::mbrtowc(&code, text.data(), text.size(), &state);
    const int width = wcwidth(code);
    uselocale(own);
    if (bytes > text.size()) return {};
    return {bytes, width < 0 ? 1 : static_cast<std::size_t>(width)};
}

}  // namespace

std::optional<Screen> screen_of(int fd) {
    if (isatty(fd) == 0) return std::nullopt;
    winsize size{};
    ioctl(fd, TIOCGWINSZ, &size);
    const bool dumb = variable("TERM") == "dumb";
    return Screen{size.ws_col != 0 ? size.ws_col : usual_columns, size.ws_row != 0 ? size.ws_row : usual_rows,
                  !dumb && variable("NO_COLOR").empty(), !dumb};
}

std::string painted(std::string text, Colour colour, const std::optional<Screen>& screen) {
    if (colour == Colour::none || text.empty() || !screen || !screen->colours) return text;
    return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(colour), text);
}

std::size_t width_of(std::string_view text) {
    std::size_t width = 0;
    while (!text.empty()) {
        const Character next = first_of(text);
        width += next.width;
        text.remove_prefix(next.bytes);
    }
    return width;
}

std::size_t bytes_within(std::string_view text, std::size_t width) {
    std::size_t end = 0;
    while (end < text.size()) {
        const Character next = first_of(text.substr(end));
        if (next.width > width) break;
        width -= next.width;
        end += next.bytes;
    }
    return end;
}

std::string shortened(std::string_view text, std::size_t width) {
    if (bytes_within(text, width) == text.size()) return std::string(text);
    const std::string_view mark = cut_mark.substr(0, width);
    return fmt::format("{}{}", text.substr(0, bytes_within(text, width - mark.size())), mark);
}

std::string shortened_in_front(std::string_view text, std::size_t width) {
    std::size_t left = width_of(text);
    if (left <= width) return std::string(text);
    const std::string_view mark = cut_mark.substr(0, width);
    while (left + mark.size() > width) {
        const Character next = first_of(text);
        left -= next.width;
        text.remove_prefix(next.bytes);
    }
    return fmt::format("{}{}", mark, text);
}

}  // namespace grid::cli
