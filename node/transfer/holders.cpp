#include "node/transfer/holders.hpp"

namespace grid::node {
namespace {

constexpr std::size_t peers_tried = 3;

bool has_cores(const Advert& advert) {
    const auto cpus = advert.attributes.find("Cpus");
    return cpus != advert.attributes.end() && cpus->second != "0";
}

}  // namespace

std::vector<NodeId> next_holders(const View& view, const std::vector<NodeId>& holders, NodeId preferred) {
    std::vector<NodeId> kept = holders;
    std::erase_if(kept, [&](NodeId holder) { return view.lost(holder); });
    const bool has_steady = std::ranges::any_of(kept, [&](NodeId holder) { return view.always_on(holder); });
    if (kept.empty() || (kept.size() >= 2 && has_steady)) return {};

    // The same order each time, so that a peer is asked for what it may have already. Voters tend to stay up.
    const NodeId first = kept.front();
    // One that runs jobs may need the files anyway.
    std::vector<std::tuple<bool, bool, bool, bool, bool, bool, bool, store::Role, bool, std::uint64_t>>
        merits;
    for (const auto& [peer, member] : view.roster().members) {
        const bool steady = view.always_on(peer);
        if (!view.fit(peer) || std::ranges::count(holders, peer) > 0 || (kept.size() >= 2 && !steady))
            continue;
        merits.emplace_back(steady || has_steady, !member.limited || peer == preferred, !view.in_use(peer),
                            peer == preferred, view.zone(peer) != view.zone(first), steady,
                            has_cores(*view.advert(peer)), member.role, peer > first,
                            ~static_cast<std::uint64_t>(peer));
    }
    std::ranges::sort(merits, std::greater{});
    std::vector<NodeId> peers;
    for (std::size_t i = 0; i < std::min(merits.size(), peers_tried); ++i)
        peers.push_back(NodeId{~std::get<std::uint64_t>(merits[i])});
    return peers;
}

}  // namespace grid::node
