// The default time zone is UTC, so that every machine gives the same answer.

#include <cstdlib>
#include <ctime>

#include "job/classad/functions.hpp"
#include "job/classad/regex.hpp"

namespace grid::classad {
namespace {

constexpr std::int64_t minute = 60;
constexpr std::int64_t hour = 60 * minute;
constexpr std::int64_t day = 24 * hour;

// Nothing if the calendar cannot hold it.
std::optional<std::string> calendar_text(AbsTime time, const std::string& format) {
    std::time_t local = 0;
    std::tm fields{};
    if (__builtin_add_overflow(time.seconds, time.offset, &local) || !gmtime_r(&local, &fields))
        return std::nullopt;
    fields.tm_gmtoff = time.offset;
    fields.tm_zone = time.offset == 0 ? "UTC" : "";
    std::array<char, 1024> text{};  // HTCondor's limit too
    return std::string(text.data(), std::strftime(text.data(), text.size(), format.c_str(), &fields));
}

// days+hh:mm:ss, without the leading fields that are zero.
std::string duration_text(std::int64_t total, bool padded) {
    const auto pattern = static_cast<std::uint64_t>(total);
    const std::uint64_t seconds = total < 0 ? 0 - pattern : pattern;
    const std::string text = fmt::format("{}+{:02}:{:02}:{:02}", seconds / day, seconds % day / hour,
                                         seconds % hour / minute, seconds % minute);
    std::size_t first = std::min(text.find_first_not_of("0+:"), text.size() - 1);
    if (padded && first > 0 && text[first - 1] == '0') --first;
    return (total < 0 ? "-" : "") + text.substr(first);
}

// Zero if the group took no part in the match.
double field(const Regex& match, std::size_t group) {
    return to_real({std::string(match.group(group).value_or(""))}).value_or(0);
}

Value parse_instant(std::string_view text, Budget& budget) {
    Regex form(R"(^\s* (\d{4}) \D? (\d\d) \D? (\d\d) (?: [T\ ]? (\d\d) (?: :?(\d\d) (?: :?(\d\d) )? )? )?
                  \s* (?: Z | ([-+]) (\d\d) :? (\d\d) )? \s*$)",
               "ix", budget);
    if (!form.search(text)) return error_value();
    const auto whole = [&](std::size_t group) { return static_cast<int>(field(form, group)); };
    std::tm fields{.tm_sec = whole(6),
                   .tm_min = whole(5),
                   .tm_hour = whole(4),
                   .tm_mday = whole(3),
                   .tm_mon = whole(2) - 1,
                   .tm_year = whole(1) - 1900};
    const std::int64_t offset = (whole(8) * hour + whole(9) * minute) * (form.group(7) == "-" ? -1 : 1);
    return {AbsTime{timegm(&fields) - offset, offset}};
}

// "1+02:03:04.5" or "1d 2h 3m 4.5s"; any field may be left out. HTCondor 25.7 gives a real, not a RelTime.
Value parse_interval(std::string_view text, Budget& budget) {
    Regex form(R"(^\s* (-)? (?: (\d+)[+d] \s* )? (?: (\d+) (?: h | :(?=\d+:) ) \s* )? (?: (\d+)[m:] \s* )?
                  (?: (\d+ (?:\.\d+)? ) s? )? \s*$)",
               "ix", budget);
    if (!form.search(text)) return error_value();
    const double seconds =
        field(form, 2) * day + field(form, 3) * hour + field(form, 4) * minute + field(form, 5);
    return {form.group(1) == "-" ? -seconds : seconds};
}

Value abs_time(const Call& call) {
    if (call.size() == 0) return {AbsTime{call.evaluator.unix_time()}};
    if (is_undefined(call[0]) || call[0].get<AbsTime>()) return call[0];
    if (call[0].get<std::string>()) {
        return call.size() == 1 ? parse_instant(call.string(0), call.budget()) : error_value();
    }
    const auto seconds = to_integer(call[0]);
    const Value offset = call.size() == 2 ? call[1] : Value{0};
    if (!seconds || call[0].get<bool>() || !offset.number()) return error_value();
    return {AbsTime{*seconds, *to_integer(offset)}};
}

Value rel_time(const Call& call) {
    if (call.any_undefined()) return {};
    if (call.all_strings()) return parse_interval(call.string(0), call.budget());
    const auto seconds = to_real(call[0]);
    return seconds && !call[0].get<bool>() ? Value{RelTime{*seconds}} : error_value();
}

Value format_time(const Call& call) {
    AbsTime time{call.evaluator.unix_time()};
    if (call.size() > 0) {
        if (!call.all_strings(1)) return error_value();
        if (const auto* given = call[0].get<AbsTime>()) {
            time = *given;
        } else if (call[0].number() && !call[0].get<bool>()) {
            time.seconds = *to_integer(call[0]);
        } else {
            return error_value();
        }
    }
    auto text = calendar_text(time, std::string(call.string(1, "%c")));
    return text ? Value{std::move(*text)} : error_value();
}

Value interval(const Call& call) {
    const auto seconds = to_integer(call[0]);
    return seconds ? Value{duration_text(*seconds, false)} : error_value();
}

using enum Function::Reads;

constexpr auto time_table = std::to_array<Function>({
    {"time", 0, 0, [](const Call& call) { return Value{call.evaluator.unix_time()}; }, time_or_chance},
    {"absTime", 0, 2, abs_time, time_or_chance},
    {"relTime", 1, 1, rel_time},
    {"formatTime", 0, 2, format_time, time_or_chance},
    {"interval", 1, 1, interval},
});

}  // namespace

std::span<const Function> time_functions() { return time_table; }

std::string time_text(RelTime time) { return duration_text(*to_integer({time}), true); }

std::string time_text(AbsTime time) {
    const std::int64_t minutes = std::abs(time.offset / minute);
    return fmt::format("{}{}{:02}:{:02}", calendar_text(time, "%FT%T").value_or("out of range "),
                       time.offset > 0 ? '+' : '-', minutes / 60, minutes % 60);
}

}  // namespace grid::classad
