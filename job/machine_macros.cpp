#include "job/machine_macros.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace grid::job {
namespace {

constexpr std::size_t max_expanded_bytes = classad::max_source_bytes;

std::string machine_value(std::string_view body, const classad::Ad& job, const classad::Ad& machine) {
    if (same_ignoring_case(body, "DOLLARDOLLAR")) return "$$";
    const bool is_expression = body.starts_with('[');
    const std::size_t colon = is_expression ? std::string_view::npos : body.find(':');
    const classad::Value value =
        is_expression ? classad::evaluate(classad::Expr::parse(body.substr(1, body.size() - 2)), job,
                                          {.target = &machine})
                      : classad::evaluate_attribute(body.substr(0, colon), machine);
    if (const auto* text = value.get<std::string>()) return *text;
    if (value.get<classad::Undefined>() == nullptr && value.get<classad::ErrorValue>() == nullptr)
        return value.text();
    if (colon != std::string_view::npos) return std::string(body.substr(colon + 1));
    throw Error{fmt::format("$$({}) has no value on this machine", printable(body.substr(0, 200))),
                "give a default, as in $$(Name:default), or require a machine that has it"};
}

}  // namespace

std::string expand_machine_macros(std::string_view text, const classad::Ad& job, const classad::Ad& machine) {
    constexpr std::string_view opening = "$$(";
    std::string expanded;
    for (auto start = text.find(opening); start != std::string_view::npos; start = text.find(opening)) {
        const std::string_view rest = text.substr(start + opening.size());
        const std::string_view closing = rest.starts_with('[') ? "])" : ")";
        const std::size_t end = rest.find(closing);
        if (end == std::string_view::npos) break;
        expanded.append(text.substr(0, start))
            .append(machine_value(rest.substr(0, end + closing.size() - 1), job, machine));
        if (expanded.size() > max_expanded_bytes)
            throw Error{"its $$() macros make more than 1 MiB of text", "use fewer"};
        text = rest.substr(end + closing.size());
    }
    return expanded.append(text);
}

}  // namespace grid::job
