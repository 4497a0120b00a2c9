#include "base/units.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <ctime>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"

namespace grid {
namespace {

constexpr double largest_amount = 1e18;

struct Amount {
    double number = 0;
    std::string unit;
};

std::optional<Amount> read_amount(std::string_view text) {
    text = trim(text);
    Amount amount;
    const auto [rest, failure] =
        std::from_chars(text.begin(), text.end(), amount.number, std::chars_format::fixed);
    if (failure != std::errc{} || !std::isfinite(amount.number) || amount.number < 0) return std::nullopt;
    amount.unit = lower(trim({rest, text.end()}));
    return amount;
}

Millis read_clock(clockid_t clock) {
    timespec now{};
    clock_gettime(clock, &now);
    return Millis{now.tv_sec * 1000 + now.tv_nsec / 1'000'000};
}

constexpr std::array<std::pair<std::string_view, Millis>, 5> time_units{
    {{"d", 24h}, {"h", 1h}, {"m", 1min}, {"s", 1s}, {"ms", 1ms}}};

}  // namespace

Millis steady_now() { return read_clock(CLOCK_BOOTTIME); }
Millis wall_now() { return read_clock(CLOCK_REALTIME); }

Millis parse_duration(std::string_view text) {
    if (const auto amount = read_amount(text)) {
        for (const auto& [name, length] : time_units) {
            if (name != (amount->unit.empty() ? "s" : amount->unit)) continue;
            const double millis = amount->number * static_cast<double>(length.count());
            if (millis < largest_amount) return Millis{std::llround(millis)};
        }
    }
    throw Error{fmt::format("\"{}\" is not a duration", printable(text)),
                "write a number and one of ms, s, m, h or d, such as 90s"};
}

std::uint64_t parse_size(std::string_view text, std::uint64_t bare_unit) {
    if (const auto amount = read_amount(text)) {
        const std::string& unit = amount->unit;
        std::uint64_t scale = unit.empty() ? bare_unit : (unit == "b" ? 1 : 0);
        std::uint64_t power = 1;
        for (const std::string letter : {"k", "m", "g", "t"}) {
            power *= kib;
            if (unit == letter || unit == letter + "b" || unit == letter + "ib") scale = power;
        }
        const double bytes = std::ceil(amount->number * static_cast<double>(scale));
        if (scale != 0 && bytes < largest_amount) return static_cast<std::uint64_t>(bytes);
    }
    throw Error{fmt::format("\"{}\" is not a size", printable(text)),
                "write a number and one of K, M, G or T, such as 2G"};
}

std::string format_duration(Millis duration) {
    for (const auto& [name, length] : time_units) {
        if (duration >= length && (duration % length == 0ms || duration >= 10 * length)) {
            return fmt::format("{}{}", duration / length, name);
        }
    }
    return "0s";
}

std::string format_size(std::uint64_t bytes) {
    constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
    auto amount = static_cast<double>(bytes);
    std::size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
    return fmt::format("{:g} {}", std::round(amount * 10) / 10, units[unit]);
}

}  // namespace grid
