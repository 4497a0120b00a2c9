#pragma once

#include "node/storage.hpp"

namespace grid::node {

// Watches the room on the node's disk, and keeps a *ballast* file there: room that nothing else can take,
// and that the database gets when the rest is gone.
class DiskWatch {
public:
    static constexpr Millis period = 250ms;

    // Releases the ballast if the disk is full, so that the node can start.
    explicit DiskWatch(std::string state_folder);

    // `stall` is why the database cannot write, if so. True if the state has changed.
    bool check(const std::string& stall);
    DiskState state() const { return state_; }
    const std::string& reason() const { return reason_; }
    // After a stall: opening the database again is worth a try.
    bool has_room_to_reopen() const { return measure().free >= room_to_reopen_; }
    // True if there was one.
    bool release_ballast() const;

private:
    struct Room {
        std::uint64_t free = 0;
        std::uint64_t reserve = 0;
        std::uint64_t ballast = 0;  // its size
    };

    Room measure() const;
    void make_ballast(std::uint64_t bytes);

    std::string folder_, ballast_path_;
    DiskState state_ = DiskState::sound;
    std::string reason_;
    std::uint64_t room_to_reopen_ = 0;
    Millis next_ballast_{};
};

}  // namespace grid::node
