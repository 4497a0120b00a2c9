#include "cli/condor/printf.hpp"
#include <fmt/printf.h>
#include <cmath>
#include "base/error.hpp"

namespace grid::cli::condor {
namespace {

// So that a width stays below 1,000.
constexpr std::size_t max_conversion_bytes = 8, max_digits = 3;

std::string unescaped(std::string_view text) {
    constexpr std::string_view letters = "nrt\\\"'", meanings = "\n\r\t\\\"'";
    std::string out;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const std::size_t known =
            text[at] == '\\' && at + 1 < text.size() ? letters.find(text[at + 1]) : std::string_view::npos;
        out += known == std::string_view::npos ? text[at] : meanings[known];
        if (known != std::string_view::npos || text.substr(at, 2) == "%%") ++at;
    }
    return out;
}

std::size_t find_conversion(const std::string& format, std::size_t from) {
    std::size_t at = format.find('%', from);
    while (at != std::string::npos && format[at + 1] == '%') at = format.find('%', at + 2);
    return at;
}

bool has_long_number(std::string_view options) {
    std::size_t digits = 0;
    return std::ranges::any_of(options, [&](char each) {
        return (digits = each >= '0' && each <= '9' ? digits + 1 : 0) > max_digits;
    });
}

}  // namespace

std::string plain_text(const classad::Value& value) {
    if (const auto* text = value.get<std::string>()) return *text;
    const auto* real = value.get<double>();
    if (real == nullptr || !std::isfinite(*real)) return value.text();
    const std::string digits = fmt::format("{:.16G}", *real);
    return digits.find_first_of(".E") == std::string::npos ? digits + ".0" : digits;
}

std::string formatted(const std::string& format, const classad::Value& value) {
    const std::size_t start = find_conversion(format, 0);
    const bool is_undefined = value.get<classad::Undefined>() != nullptr;
    if (start == std::string::npos) return is_undefined ? "" : unescaped(format);
    const std::size_t end = format.find_first_not_of("-+ #.0123456789l", start + 1);
    std::string options = format.substr(start, end - start);
    std::erase(options, 'l');
    const char letter = end == std::string::npos ? '?' : format[end];
    const auto is = [&](std::string_view letters) { return letters.find(letter) != std::string_view::npos; };
    if (!is("diuxXofFeEgGsvV") || options.size() > max_conversion_bytes || has_long_number(options) ||
        find_conversion(format, end) != std::string::npos)
        throw Error{fmt::format("grid does not support the format \"{}\"", format),
                    "use one of %d, %f, %g, %s, %v and %V, with a width below 1000"};
    const auto number = value.number();
    if (is("s") ? is_undefined : !is("vV") && !(number && std::abs(*number) < 1e18)) return "";
    const auto* integer = value.get<std::int64_t>();
    try {
        const std::string middle =
            is("diuxXo")
                ? fmt::sprintf(options + letter,
                               integer != nullptr ? *integer : static_cast<std::int64_t>(number.value_or(0)))
            : !is("svV") ? fmt::sprintf(options + letter, number.value_or(0))
                         : fmt::sprintf(options + 's', is("V") && !number ? value.text() : plain_text(value));
        return unescaped(format.substr(0, start)) + middle + unescaped(format.substr(end + 1));
    } catch (const fmt::format_error& error) {
        throw Error{fmt::format("the format \"{}\" is wrong: {}", format, error.what()),
                    "write it as for printf"};
    }
}

}  // namespace grid::cli::condor
