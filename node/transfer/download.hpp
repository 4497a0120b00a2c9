#pragma once

#include <optional>
#include <vector>

#include "base/fields.hpp"
#include "base/node_id.hpp"
#include "base/units.hpp"

namespace grid::node {

// How much of a blob a node has.
struct Progress {
    bool whole = false;
    std::vector<bool> chunks;    // while it downloads; empty if it has nothing
    std::vector<NodeId> others;  // who asked it for this blob lately
    GRID_FIELDS(whole, chunks, others)

    bool lists(std::size_t chunk) const { return chunk < chunks.size() && chunks[chunk]; }
};

// Which chunk of one blob to ask of whom. It begins with the holders and learns of other downloaders from
// their answers, so a file spreads as a swarm.
class Download {
public:
    struct Ask {
        NodeId from;
        std::size_t chunk;
    };

    // Downloaders with different seeds begin at different chunks, and so have something to trade.
    Download(std::size_t chunks, const std::vector<NodeId>& holders, NodeId self, std::uint64_t seed);

    std::optional<Ask> next(Millis now);
    // Every Ask ends in one of these four. A chunk is stored only after its hash was checked.
    void stored(Ask ask, const Progress& theirs);
    void copied(Ask ask);  // from a file that this node had
    void absent(Ask ask, const Progress& theirs, Millis now);
    void failed(Ask ask, Millis now);
    void add_source(NodeId node, bool whole);

    bool complete() const { return missing_ == 0; }
    bool hopeless() const;
    // It answered that it has none of the blob.
    bool denied_by(NodeId node) const;
    const std::vector<bool>& chunks() const { return have_; }

private:
    struct Source {
        NodeId node;
        Progress progress;
        int in_flight = 0;
        int strikes = 0;
        bool denied = false;
        Millis rest_until = Millis::min();
    };

    std::optional<std::size_t> wanted_from(const Source& source) const;
    Source& answered(Ask ask);

    NodeId self_;
    std::vector<bool> have_;
    std::vector<bool> asked_;  // or had
    std::size_t missing_;
    std::size_t cursor_;
    std::size_t turn_;
    int in_flight_ = 0;
    std::vector<Source> sources_;
};

}  // namespace grid::node
