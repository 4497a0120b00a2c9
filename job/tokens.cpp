#include "job/tokens.hpp"

#include <charconv>
#include <cmath>

#include "base/text.hpp"

namespace grid::job {

Tokens tokens_of(const classad::Ad& ad) {
    const classad::Value value = classad::evaluate_attribute(tokens_attribute, ad);
    if (value.get<std::string>() == nullptr) return {};
    Tokens tokens;
    for (const std::string& entry : split_list(lower(*value.get<std::string>()), ", \t")) {
        const std::size_t colon = entry.find(':');
        double amount = 1;
        if (colon != std::string::npos)
            std::from_chars(&entry[colon + 1], entry.data() + entry.size(), amount);
        tokens[entry.substr(0, colon)] += std::isfinite(amount) && amount > 0 ? amount : 1;
    }
    return tokens;
}

}  // namespace grid::job
