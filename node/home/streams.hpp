#pragma once

#include "node/context.hpp"
#include "node/home/ledger.hpp"
#include "node/service/queries.hpp"
#include "node/transfer/transfer.hpp"

namespace grid::node {

// For stream_output and stream_error: copies what running jobs print into their files. The result replaces
// that copy, so nothing here need be flushed.
class Streams {
public:
    Streams(Context& context, Queries& queries, Transfer& transfer);

    // Starts and stops copying, as the group's attempts start and end. Calls `then` once no write of a
    // stopped one is under way.
    void follow(const Deliver& group, Ledger::Open& batch, const std::function<void()>& then);

private:
    struct Record {
        User user;
        std::string owner, path;
        std::uint32_t mode = 0;
        store::JobId job;
        std::uint32_t ordinal = 0;
        bool errors = false;
        GRID_FIELDS(user, owner, path, mode, job, ordinal, errors)
    };
    struct Stream {
        Record record;
        std::uint64_t offset = 0;
        Millis pause{};
        bool stopped = false;
        bool writing = false;
        std::function<void()> on_written;
    };
    using StreamPtr = std::shared_ptr<Stream>;

    void start(const Parcel& parcel, Ledger::Open& batch);
    // Null if there was none.
    StreamPtr stop(store::JobId job, bool errors);
    void read_later(const StreamPtr& stream);
    void write(const StreamPtr& stream, Bytes data);

    Context& context_;
    Queries& queries_;
    Transfer& transfer_;
    std::map<std::pair<store::JobId, bool>, StreamPtr> streams_;
};

}  // namespace grid::node
