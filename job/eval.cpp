#include "job/eval.hpp"

#include "base/error.hpp"

namespace grid::job {
namespace {

template <class Parsed>
Parsed parse_as(std::string_view role, std::string_view text) {
    try {
        return Parsed::parse(text);
    } catch (const Error& cause) {
        throw Error{fmt::format("cannot read {}: {}", role, cause.message), cause.cure};
    }
}

classad::Ad parse_ad(std::string_view role, std::string_view text) {
    return trim(text).empty() ? classad::Ad{} : parse_as<classad::Ad>(role, text);
}

}  // namespace

classad::Value eval_text(std::string_view expr, std::string_view my, std::string_view target,
                         std::int64_t unix_time, std::uint64_t seed) {
    const auto parsed = parse_as<classad::Expr>("the expression", expr);
    const classad::Ad my_ad = parse_ad("the MY ad", my);
    const classad::Ad target_ad = parse_ad("the TARGET ad", target);
    return classad::evaluate(parsed, my_ad, {.target = &target_ad, .unix_time = unix_time, .seed = seed});
}

}  // namespace grid::job
