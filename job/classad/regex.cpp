#include "job/classad/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>

namespace grid::classad {
namespace {

// Room to backtrack over a subject of tens of kilobytes.
constexpr std::uint32_t heap_limit_kib = 8 * 1024;
// Setting a pattern up, or one search, takes about as long as this many steps.
constexpr std::size_t steps_per_pattern = 64;
constexpr std::size_t steps_per_search = 8;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR units(std::string_view text) {
    return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

std::uint32_t flags_of(std::string_view options) {
    const auto flag = [&](char letter, std::uint32_t value) {
        return options.find(letter) == std::string_view::npos ? 0 : value;
    };
    return flag('i', PCRE2_CASELESS) | flag('m', PCRE2_MULTILINE) | flag('s', PCRE2_DOTALL) |
           flag('x', PCRE2_EXTENDED);
}

}  // namespace

struct Regex::State {
    Budget& budget;
    std::string_view pattern;
    Owned<pcre2_code> code{nullptr, pcre2_code_free};
    Owned<pcre2_match_data> match{nullptr, pcre2_match_data_free};
    Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
    std::uint32_t captures = 0;
    std::uint32_t back_references = 0;
    std::string_view subject;
    std::size_t position = 0;  // where the matcher was last seen
    std::size_t groups = 0;

    // PCRE2's own match limit starts afresh at each place in the subject and overlooks long scans, so the
    // matcher reports here before each item of the pattern.
    static int on_item(pcre2_callout_block* block, void* data) {
        State& state = *static_cast<State*>(data);
        return state.budget.try_spend_bytes(state.cost(*block)) ? 0 : PCRE2_ERROR_CALLOUT;
    }

    std::size_t cost(const pcre2_callout_block& block) {
        constexpr std::size_t per_item = 8;
        const std::size_t scanned = block.current_position - std::min(position, block.current_position);
        position = block.current_position;
        // A counted repeat or a back reference may scan far, fail, and leave no trace of it.
        const std::string_view item = pattern.substr(block.pattern_position, block.next_item_length);
        const bool may_hide = back_references > 0 || item.find('{') != std::string_view::npos;
        const std::size_t hidden = may_hide ? (subject.size() - position) / per_item : 0;
        return per_item + captures + scanned + hidden;
    }
};

Regex::Regex(std::string_view pattern, std::string_view options, Budget& budget)
    : state_(new State{budget, pattern}) {
    budget.spend_steps(steps_per_pattern + pattern.size());
    int problem = 0;
    PCRE2_SIZE offset = 0;
    // Patterns work on bytes. Unicode classes would make compiling alone arbitrarily slow.
    const std::uint32_t flags = flags_of(options) | PCRE2_AUTO_CALLOUT | PCRE2_NEVER_UTF;
    state_->code.reset(pcre2_compile(units(pattern), pattern.size(), flags, &problem, &offset, nullptr));
    if (!valid()) return;
    std::size_t compiled_bytes = 0;
    pcre2_pattern_info(state_->code.get(), PCRE2_INFO_SIZE, &compiled_bytes);
    budget.spend_bytes(compiled_bytes);
    pcre2_pattern_info(state_->code.get(), PCRE2_INFO_CAPTURECOUNT, &state_->captures);
    pcre2_pattern_info(state_->code.get(), PCRE2_INFO_BACKREFMAX, &state_->back_references);
    state_->match.reset(pcre2_match_data_create_from_pattern(state_->code.get(), nullptr));
    pcre2_set_heap_limit(state_->context.get(), heap_limit_kib);
    pcre2_set_callout(state_->context.get(), State::on_item, state_.get());
}

Regex::~Regex() = default;

bool Regex::valid() const { return state_->code != nullptr; }

bool Regex::search(std::string_view subject, std::size_t start) {
    state_->budget.spend_steps(steps_per_search);
    state_->subject = subject;
    state_->position = start;
    const int result = pcre2_match(state_->code.get(), units(subject), subject.size(), start, 0,
                                   state_->match.get(), state_->context.get());
    if (result == PCRE2_ERROR_NOMATCH) return false;
    if (result < 0) throw OverBudget{};
    state_->groups = static_cast<std::size_t>(result);
    return true;
}

std::optional<std::string_view> Regex::group(std::size_t index) const {
    if (index >= state_->groups) return std::nullopt;
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(state_->match.get()) + 2 * index;
    if (bounds[0] == PCRE2_UNSET) return std::string_view{};
    return state_->subject.substr(bounds[0], bounds[1] - bounds[0]);
}

}  // namespace grid::classad
