// The $NAME(...) forms of macros.hpp.

#include <algorithm>
#include <array>
#include <cstdio>

#include "job/dialects/htcondor/lines.hpp"
#include "job/dialects/htcondor/macros.hpp"
#include "job/dialects/htcondor/values.hpp"
#include "job/paths.hpp"

namespace grid::job::htcondor {
namespace {

constexpr std::string_view path_options = "fpdnxbuwqa";
// Of a format's width and of its precision, so that one number cannot fill the memory.
constexpr std::size_t max_format_digits = 3;

struct Call {
    std::string_view name, text;
    Macros& macros;

    [[noreturn]] void refuse(std::string_view problem, std::string cure) const {
        throw Error{fmt::format("in {}, {}", shown(fmt::format("${}({})", name, text)), problem),
                    std::move(cure)};
    }

    std::vector<std::string_view> arguments(std::size_t least, std::size_t most,
                                            std::string_view form) const {
        auto pieces = split_at_commas(text);
        if (pieces[0].empty() || pieces.size() < least || pieces.size() > most) {
            refuse("the number of arguments is wrong", fmt::format("write ${}({})", name, form));
        }
        return pieces;
    }

    // An argument is the name of a macro, or else stands for itself.
    std::string resolve(std::string_view argument) const {
        return macros.value_of(argument).value_or(std::string(argument));
    }

    classad::Value evaluate(std::string_view expression) const {
        const bool is_random = lower(expression).find("random") != npos;
        return constant(trim(expression),
                        {.unix_time = macros.context().unix_time, .seed = is_random ? macros.random() : 0});
    }

    classad::Value number(std::string_view argument) const {
        const std::string expression = resolve(argument);
        classad::Value value = evaluate(expression);
        if (value.number()) return value;
        refuse(fmt::format("{} is not a number", shown(expression)),
               "name a macro that holds a number or a sum, such as next = $(Process) + 1");
    }

    std::int64_t integer(std::string_view argument) const {
        if (const auto value = integer_of(number(argument))) return *value;
        refuse("the number is too large", "keep it within 64 bits");
    }

    // The first argument, and the rest of the text if there is more.
    std::pair<std::string_view, std::string_view> value_and_format() const {
        const auto pieces = arguments(1, npos, "NAME, FORMAT");
        if (pieces.size() == 1) return {pieces[0], {}};
        const auto end = static_cast<std::size_t>(pieces[0].end() - text.begin());
        return {pieces[0], trim(text.substr(text.find(',', end) + 1))};
    }
};

// A user's format, rebuilt so that it takes exactly one value of the type that `length` and `letters` say.
std::string checked_format(const Call& call, std::string_view format, std::string_view length,
                           std::string_view letters) {
    const auto refuse = [&] {
        call.refuse(fmt::format("{} is not a format for one such value", shown(format)),
                    fmt::format("write a printf format such as %5{}", letters[0]));
    };
    std::string checked;
    int conversions = 0;
    const auto copy_any = [&](std::string_view characters, std::size_t most) {
        const std::size_t count = std::min({format.find_first_not_of(characters), format.size(), most});
        checked += format.substr(0, count);
        format.remove_prefix(count);
    };
    for (auto percent = format.find('%'); percent != npos; percent = format.find('%')) {
        const bool is_literal = format.substr(percent, 2) == "%%";
        checked += format.substr(0, percent + (is_literal ? 2 : 1));
        format.remove_prefix(percent + (is_literal ? 2 : 1));
        if (is_literal) continue;
        copy_any("-+ #0", npos);
        copy_any("0123456789", max_format_digits);
        copy_any(".", 1);
        copy_any("0123456789", max_format_digits);
        while (format.starts_with('l')) format.remove_prefix(1);
        if (format.empty() || letters.find(format[0]) == npos) refuse();
        checked += length;
        ++conversions;
    }
    if (conversions != 1) refuse();
    return checked.append(format);
}

template <class T>
std::string printed(const std::string& format, T value) {
    std::string text(static_cast<std::size_t>(std::max(0, std::snprintf(nullptr, 0, format.c_str(), value))),
                     ' ');
    std::snprintf(text.data(), text.size() + 1, format.c_str(), value);
    return text;
}

std::string as_int(const Call& call) {
    const auto [argument, format] = call.value_and_format();
    const long long value = call.integer(argument);
    return format.empty() ? std::to_string(value)
                          : printed(checked_format(call, format, "ll", "diuxXo"), value);
}

std::string as_real(const Call& call) {
    const auto [argument, format] = call.value_and_format();
    const double value = *call.number(argument).number();
    if (format.empty()) return printed("%.16G", value);
    const std::string text = printed(checked_format(call, format, "", "fFeEgG"), value);
    return text.find_first_of(".eE") == npos ? text + ".0" : text;
}

std::string as_string(const Call& call) {
    const auto [argument, format] = call.value_and_format();
    std::string text = call.resolve(argument);
    if (const classad::Value value = call.evaluate(text); const auto* string = value.get<std::string>()) {
        text = *string;
    }
    return format.empty() ? text : printed(checked_format(call, format, "", "s"), text.c_str());
}

std::string eval(const Call& call) {
    const std::string expression = call.resolve(trim(call.text));
    const classad::Value value = call.evaluate(expression);
    if (const auto* string = value.get<std::string>()) return *string;
    if (const auto* real = value.get<double>(); real != nullptr && *real != 0) return printed("%.15E", *real);
    if (value.get<classad::Undefined>() != nullptr || value.get<classad::ErrorValue>() != nullptr) {
        call.macros.warn(call.text, fmt::format("{} evaluates to {}; write $(NAME) for a macro inside it",
                                                shown(expression), value.text()));
    }
    return value.text();
}

std::string env(const Call& call) {
    const std::size_t colon = call.text.find(':');
    const std::string name(trim(call.text.substr(0, colon)));
    const auto& environment = call.macros.context().environment;
    if (const auto found = environment.find(name); found != environment.end()) return found->second;
    if (colon != npos) return std::string(call.text.substr(colon + 1));
    call.macros.warn(name, fmt::format("the environment has no {}, so $ENV gives the word UNDEFINED; set it, "
                                       "or write $ENV(NAME:DEFAULT)",
                                       shown(name)));
    return "UNDEFINED";
}

// Choices are listed in the call, or in the one macro that it names.
std::vector<std::string> choices(const Call& call, std::vector<std::string_view> listed) {
    const auto list = listed.size() == 1 ? call.macros.value_of(listed[0]) : std::nullopt;
    if (list) listed = split_at_commas(*list);
    return {listed.begin(), listed.end()};
}

std::string choice(const Call& call) {
    const auto arguments = call.arguments(2, npos, "INDEX, LIST");
    if (arguments.size() == 2 && !call.macros.is_defined(arguments[1])) {
        call.refuse(fmt::format("no macro is named {}", shown(arguments[1])),
                    "define it as a list with commas");
    }
    const std::int64_t index = call.integer(arguments[0]);
    const auto list = choices(call, {arguments.begin() + 1, arguments.end()});
    if (index < 0 || index >= std::ssize(list)) {
        call.refuse(fmt::format("the index {} is outside 0 to {}", index, list.size() - 1),
                    "lengthen the list, which commas separate, or queue fewer jobs");
    }
    return list[static_cast<std::size_t>(index)];
}

std::string random_choice(const Call& call) {
    const auto list = choices(call, call.arguments(1, npos, "A, B, ..."));
    return list[call.macros.random() % list.size()];
}

std::string random_integer(const Call& call) {
    const auto arguments = call.arguments(2, 3, "LEAST, MOST, STEP");
    const std::int64_t least = call.integer(arguments[0]), most = call.integer(arguments[1]);
    const std::int64_t step = arguments.size() == 3 ? call.integer(arguments[2]) : 1;
    if (least > most || step < 1)
        call.refuse("no number fits", "give the least first, and a step of 1 or more");
    // Unsigned, because the span of two 64-bit numbers can need all the bits.
    const auto start = static_cast<std::uint64_t>(least), stride = static_cast<std::uint64_t>(step);
    const std::uint64_t count = (static_cast<std::uint64_t>(most) - start) / stride + 1;
    const std::uint64_t draw = call.macros.random();
    return std::to_string(static_cast<std::int64_t>(start + (count == 0 ? draw : draw % count) * stride));
}

std::string substr(const Call& call) {
    const auto arguments = call.arguments(2, 3, "NAME, START, LENGTH");
    const auto text = call.macros.value_of(arguments[0]);
    if (!text) {
        call.macros.warn(arguments[0], fmt::format("$SUBSTR takes the name of a macro, and {} is none, so it "
                                                   "gives nothing",
                                                   shown(arguments[0])));
        return "";
    }
    const std::int64_t size = std::ssize(*text);
    std::int64_t start = std::clamp(call.integer(arguments[1]), -size, size);
    if (start < 0) start += size;
    std::int64_t length = arguments.size() == 3 ? std::clamp(call.integer(arguments[2]), -size, size) : size;
    if (length < 0) length = std::max<std::int64_t>(0, size - start + length);
    return text->substr(static_cast<std::size_t>(start), static_cast<std::size_t>(length));
}

// The stretch from the first to the last of the parts that `options` asks for.
std::string_view parts_of(std::string_view path, std::string_view options) {
    const auto has = [&](char option) { return options.find(option) != npos; };
    if (options.find_first_of("pdnx") == npos) return path;
    const std::size_t name = path.rfind('/') + 1;
    const std::size_t dot = path.rfind('.');
    const std::size_t extension = dot == npos || dot <= name ? path.size() : dot;

    std::size_t start = has('d') || has('n') ? name : extension;
    if (has('p') && !has('d')) start = 0;
    for (auto folders = std::ranges::count(options, 'd'); folders > 0 && start > 0; --folders) {
        start = path.substr(0, start - 1).rfind('/') + 1;
    }
    const std::size_t end = has('x') ? path.size() : has('n') ? extension : name;
    std::string_view parts = path.substr(start, end - start);
    if (has('b') && !parts.empty() && start == extension) parts.remove_prefix(1);
    if (has('b') && parts.ends_with('/')) parts.remove_suffix(1);
    return parts;
}

std::string reshape_path(const Call& call, std::string_view argument, std::string_view options) {
    const auto has = [&](char option) { return options.find(option) != npos; };
    std::string path(unquoted(call.resolve(argument)));
    if (has('u')) std::ranges::replace(path, '\\', '/');
    if (has('f') && !path.starts_with('/')) {
        path =
            fmt::format("{}/{}", call.macros.initial_folder(), path.substr(path.starts_with("./") ? 2 : 0));
    }
    std::string parts(parts_of(path, options));
    if (has('w')) std::ranges::replace(parts, '/', '\\');
    return has('q') ? fmt::format("{0}{1}{0}", has('a') ? '\'' : '"', parts) : parts;
}

std::string basename(const Call& call) {
    const auto arguments = call.arguments(1, 2, "NAME, SUFFIX");
    std::string name = reshape_path(call, arguments[0], "nx");
    if (arguments.size() == 2 && name.ends_with(arguments[1])) name.resize(name.size() - arguments[1].size());
    return name;
}

std::string dirname(const Call& call) { return reshape_path(call, trim(call.text), "p"); }

struct Function {
    std::string_view name;
    std::string (*run)(const Call&);
};

constexpr std::array<Function, 11> functions{{
    {"BASENAME", basename},
    {"CHOICE", choice},
    {"DIRNAME", dirname},
    {"ENV", env},
    {"EVAL", eval},
    {"INT", as_int},
    {"RANDOM_CHOICE", random_choice},
    {"RANDOM_INTEGER", random_integer},
    {"REAL", as_real},
    {"STRING", as_string},
    {"SUBSTR", substr},
}};

bool is_path_function(std::string_view name) {
    return name.starts_with('F') && lower(name.substr(1)).find_first_not_of(path_options) == npos;
}

}  // namespace

bool is_function(std::string_view name) {
    return is_path_function(name) || std::ranges::find(functions, name, &Function::name) != functions.end();
}

std::string call_function(std::string_view name, std::string_view arguments, Macros& macros) {
    const Call call{name, arguments, macros};
    if (is_path_function(name)) return reshape_path(call, trim(arguments), lower(name.substr(1)));
    return std::ranges::find(functions, name, &Function::name)->run(call);
}

}  // namespace grid::job::htcondor
