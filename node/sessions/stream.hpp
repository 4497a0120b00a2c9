#pragma once

#include <algorithm>

#include "node/api/session_messages.hpp"
#include "node/sessions/passage.hpp"

namespace grid::node {

// The job's end of a session. Requests may be lost, repeated and reordered, yet each byte passes once, in
// order. It keeps one reply and no input, so whoever is too fast waits for the kernel's buffers.
class Stream {
public:
    Stream(Passage& passage, launcher::Errand errand) : passage_(passage), errand_(errand) {}

    // Takes what fits. Throws Error.
    api::Send::Reply send(const api::Send& request) {
        if (request.offset > input_.next_offset) throw misplaced(request.offset, input_.next_offset);
        if (request.window && request.window->serial >= input_.serial) {
            input_.serial = request.window->serial;
            passage_.resize(request.window->rows, request.window->columns);
        }
        const std::uint64_t end = request.offset + request.data.size();
        if (!input_.closed && input_.next_offset < end) {
            const auto taken =
                passage_.write(std::string_view(request.data).substr(input_.next_offset - request.offset));
            input_.next_offset += taken.value_or(0);
            input_.closed = !taken;
        }
        if (!input_.closed && request.end && input_.next_offset == end) {
            passage_.end_input();
            input_.closed = true;
        }
        return input_;
    }

    // What there is now, perhaps nothing. Throws Error.
    const api::Receive::Reply& receive(std::uint64_t offset) {
        if (offset == output_.next_offset && (output_.size() > 0 || !output_.end)) read_more();
        if (offset != output_.next_offset - output_.size()) throw misplaced(offset, output_.next_offset);
        return output_;
    }

private:
    // Above what pipes can hold. A process that the command left behind may write for ever.
    static constexpr std::size_t most_after_exit = 3 * mib;

    static Error misplaced(std::uint64_t offset, std::uint64_t next) {
        return {"the session is at offset " + std::to_string(next) + ", not at " + std::to_string(offset),
                "go on from the last reply's \"next_offset\""};
    }

    void read_more() {
        // Looked at first: whatever the command wrote came before it.
        const std::optional<launcher::Farewell> farewell = passage_.state().farewell;
        output_.errors = passage_.read(true, api::max_session_piece / 2).value_or("");
        auto data = passage_.read(false, api::max_session_piece - output_.errors.size());
        output_.end = errand_ == launcher::Errand::connection && !data;
        output_.data = std::move(data).value_or("");
        output_.next_offset += output_.size();
        if (!farewell) return;
        after_exit_ += output_.size();
        output_.end = output_.size() == 0 || after_exit_ > most_after_exit;
        output_.exit_code = farewell->code;
        output_.signal = farewell->signal;
    }

    Passage& passage_;
    launcher::Errand errand_;
    api::Send::Reply input_;
    api::Receive::Reply output_;  // until it is acknowledged
    std::size_t after_exit_ = 0;
};

}  // namespace grid::node
