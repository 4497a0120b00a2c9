#pragma once

#include "node/api/session_messages.hpp"

namespace grid::api {

// A client's end of a session. It says what to ask, and takes replies in any order, any number of times.
class SessionEnd {
public:
    explicit SessionEnd(std::string session) : unsent_{.session = std::move(session)} {}

    const std::string& session() const { return unsent_.session; }

    // How much write() takes now.
    std::size_t room() const { return unsent_.end || closed_ ? 0 : max_session_piece - unsent_.data.size(); }
    void write(std::string_view bytes) { unsent_.data.append(bytes); }
    void end_input() { unsent_.end = true; }
    void resize(std::uint16_t rows, std::uint16_t columns) { unsent_.window = {rows, columns, ++resizes_}; }
    bool input_closed() const { return closed_; }

    bool must_send() const { return unsent_.window || (!closed_ && (unsent_.end || !unsent_.data.empty())); }
    const Send& send() const { return unsent_; }
    void take(const Send::Reply& reply) {
        if (reply.next_offset > unsent_.offset) {
            unsent_.data.erase(0, reply.next_offset - unsent_.offset);
            unsent_.offset = reply.next_offset;
        }
        closed_ = closed_ || reply.closed;
        if (closed_) unsent_.data.clear();
        if (reply.serial == resizes_) unsent_.window.reset();
    }

    // No more is asked for until the caller has removed all of `data` and `errors`.
    Receive::Reply& arrived() { return arrived_; }
    bool output_ended() const { return arrived_.end && arrived_.size() == 0; }

    bool may_receive() const { return !arrived_.end && arrived_.size() == 0; }
    Receive receive() const { return {unsent_.session, arrived_.next_offset}; }
    void take(Receive::Reply reply) {
        if (may_receive() && reply.next_offset - reply.size() == arrived_.next_offset)
            arrived_ = std::move(reply);
    }

private:
    Send unsent_;
    bool closed_ = false;
    std::uint64_t resizes_ = 0;
    Receive::Reply arrived_;
};

}  // namespace grid::api
