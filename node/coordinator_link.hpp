#pragma once

#include "node/view.hpp"

namespace grid::node {

// The code with which a node that is not the coordinator refuses the coordinator's requests.
inline constexpr const char* not_coordinator = "not_coordinator";

// And the one with which the coordinator asks to be asked again. If that goes on, the answer is "busy".
inline constexpr const char* not_yet = "not_yet";

// Asks whoever coordinates, again and again through a failover. So every such request must bear repeating.
class CoordinatorLink {
public:
    // Several elections fit into it.
    static constexpr Millis usual_patience = 15s;

    CoordinatorLink(Environment& environment, Timers& timers, Calls& calls, const View& view)
        : environment_(environment), timers_(timers), calls_(calls), view_(view) {}

    // Fails with "unavailable" once its patience is spent. A request with a member `park` lets the
    // coordinator keep it that long.
    template <class Request>
    void ask(const Request& request, Then<typename Request::Reply> then, Millis patience = usual_patience) {
        Question question{Request::kind, encode(request), Calls::decoding(std::move(then)), patience};
        if constexpr (requires { request.park; }) question.park = request.park;
        begin(std::move(question));
    }

    void coordinator_changed();

private:
    struct Question {
        std::string_view kind;
        std::string body;
        Then<std::string> then;
        Millis patience{};
        Millis park{};
        Millis asked_at{};
        std::optional<Error> put_off;
        std::uint32_t round = 0;  // only the latest try may lead to another
    };

    void begin(Question question);
    void try_once(std::uint64_t id);
    void try_failed(std::uint64_t id, std::uint32_t round);
    void answer(std::uint64_t id, Result<std::string> result);

    Environment& environment_;
    Timers& timers_;
    Calls& calls_;
    const View& view_;
    std::map<std::uint64_t, Question> questions_;
    std::uint64_t serial_ = 0;
};

}  // namespace grid::node
