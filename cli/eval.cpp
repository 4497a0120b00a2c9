// grid eval.

#include "job/eval.hpp"

#include <cmath>
#include <ctime>

#include "base/hash.hpp"
#include "cli/commands.hpp"
#include "cli/json.hpp"

namespace grid::cli {
namespace {

// Lists are arrays and an error is null. What JSON cannot hold, such as infinity, is its source text.
struct JsonValue {
    classad::Value value;

    void pack(Packer& to) const {
        if (const auto* list = value.get<classad::List>()) {
            to.array((*list)->size());
            for (const classad::Value& element : **list) JsonValue{element}.pack(to);
        } else if (value.get<classad::ErrorValue>() != nullptr) {
            to.nil();
        } else if (!std::isfinite(value.number().value_or(0))) {
            to.text(value.text());
        } else {
            job::to_plain(value).pack(to);
        }
    }
};

struct TypedValue {
    std::string type;
    JsonValue value;
    GRID_FIELDS(type, value)
};

}  // namespace

int eval(const api::Eval& request, bool json) {
    const classad::Value value =
        job::eval_text(request.expr, request.my, request.target, std::time(nullptr), random_seed());
    json ? print_json(TypedValue{std::string(value.type_name()), {value}})
         : print(printable(value.text()) + "\n");
    return 0;
}

}  // namespace grid::cli
