#include "node/transfer/keeper.hpp"

#include "node/coordinator/requests.hpp"
#include "store/records.hpp"

namespace grid::node {
namespace {

constexpr Millis review_period = 5s;
// Logs are kept for weeks, and there are many.
constexpr Millis logs_review_period = 6h;
constexpr std::size_t reviewed_at_once = 2000;
// A peer that needs longer for a copy says so. The request is then repeated, and joins the work under way.
constexpr Millis busy_after = 1s;
constexpr Millis copy_timeout = 3s;
// Gossip goes by way of others, so it may vouch for a peer that this node cannot reach.
constexpr int max_silences = 3;
constexpr std::size_t peers_tried = 3;

std::vector<Hash> ids_of(const store::Blobs& blobs) {
    std::vector<Hash> ids;
    ids.reserve(blobs.size());
    for (const auto& blob : blobs) ids.push_back(blob.first);
    return ids;
}

}  // namespace

struct Keeper::HoldCopy {
    static constexpr std::string_view kind = "hold";
    store::PinId pin;
    store::FileSet set;
    GRID_FIELDS(pin, set)
    using Reply = Done;
};

struct Keeper::Record {
    store::PinId pin;
    std::vector<Hash> logs, others;
    GRID_FIELDS(pin, logs, others)
};

Keeper::Keeper(Context& context, BlobCache& cache, Transfer& transfer)
    : context_(context), cache_(cache), transfer_(transfer) {
    store::each<Record>(context.database, store::key(LocalKey::hold), {},
                        [&](std::string_view key, const Record& record) {
                            Held& held = held_[std::string(key)] = {record.pin};
                            for (const Hash& id : record.logs) held.logs[id] = cache.find(id);
                            for (const Hash& id : record.others) held.others[id] = cache.find(id);
                            return true;
                        });
    context.calls.serve<HoldCopy>(
        [this](NodeId, const HoldCopy& copy, Then<Done> then) { serve(copy, std::move(then)); });
    context.timers.every(review_period, [this] { review(); });
}

void Keeper::secure(store::PinId pin, store::FileSet set, NodeId preferred,
                    const Then<store::FileSet>& then) {
    if (!set.has_blobs()) return then(std::move(set));
    set.holders = {context_.self};
    struct Both {
        std::optional<Result<Done>> here;
        std::optional<NodeId> peer;
    };
    const auto both = std::make_shared<Both>();
    const auto join = [both, set, then]() mutable {
        if (!both->here || !both->peer) return;
        if (!*both->here) return then(both->here->error());
        if (*both->peer != no_node) set.holders.push_back(*both->peer);
        then(std::move(set));
    };
    const HoldCopy copy{pin, set};
    hold(copy, [both, finish = join](Result<Done> result) mutable {
        both->here = std::move(result);
        finish();
    });
    copy_to(candidates(preferred), copy, [both, finish = join](NodeId peer) mutable {
        both->peer = peer;
        finish();
    });
}

void Keeper::serve(const HoldCopy& copy, Then<Done> then) {
    const auto once = [unanswered =
                           std::make_shared<Then<Done>>(std::move(then))](const Result<Done>& result) {
        if (*unanswered) std::exchange(*unanswered, {})(result);
    };
    context_.timers.after(busy_after, [once] { once(Error{"the copy is under way", "", "busy"}); });
    hold(copy, once);
}

void Keeper::hold(const HoldCopy& copy, Then<Done> then) {
    const Hash digest = hash_of(encode(std::pair{copy.set.manifest, copy.set.listing}));
    const std::string key =
        store::key(LocalKey::hold, copy.pin.job.batch, copy.pin.job.proc, copy.pin.number, digest);
    auto& waiters = coming_[key];
    waiters.push_back(std::move(then));
    if (waiters.size() > 1) return;

    const Then<Done> done = [this, key](const Result<Done>& result) {
        const auto waiting = coming_.extract(key);
        for (const auto& waiter : waiting.mapped()) waiter(result);
    };
    fetch_all(copy, or_fail(done, [this, key, done](Held held) {
                  store::Blobs all = held.others;
                  all.insert(held.logs.begin(), held.logs.end());
                  cache_.make_durable(std::move(all),
                                      or_fail(done, [this, key, done, held = std::move(held)](Done) {
                                          save(key, held);
                                          context_.database.flush([done] { done(Done{}); });
                                      }));
              }));
}

void Keeper::fetch_all(const HoldCopy& copy, const Then<Held>& then) {
    transfer_.open(copy.set, or_fail(then, [this, copy, then](const ManifestPtr& manifest) {
                       std::vector<store::Blob> blobs = manifest->blobs();
                       std::vector<Hash> logs;
                       if (copy.set.listing) logs.push_back(blobs.emplace_back(*copy.set.listing).id());
                       for (const auto name : {store::result_stdout, store::result_stderr}) {
                           if (const auto* file = manifest->find(name); file != nullptr && file->blob)
                               logs.push_back(file->blob->id());
                       }
                       transfer_.fetch(blobs, copy.set.holders,
                                       or_fail(then, [pin = copy.pin, logs, then](store::Blobs fetched) {
                                           Held held{.pin = pin, .others = std::move(fetched)};
                                           for (const Hash& id : logs)
                                               held.logs.insert(held.others.extract(id));
                                           then(std::move(held));
                                       }));
                   }));
}

void Keeper::save(const std::string& key, Held held) {
    store::save(context_.database, key, Record{held.pin, ids_of(held.logs), ids_of(held.others)});
    held_[key] = std::move(held);
}

std::vector<NodeId> Keeper::candidates(NodeId preferred) {
    std::vector<NodeId> peers;
    const auto& members = context_.view.roster().members;
    for (const auto& member : members) {
        if (member.first != context_.self && context_.view.staying(member.first))
            peers.push_back(member.first);
    }
    // The same order each time, so that a peer is asked for what it may have already. Voters tend to stay up.
    const auto merit = [&](NodeId peer) {
        return std::tuple{peer == preferred, members.at(peer).role, peer > context_.self,
                          ~static_cast<std::uint64_t>(peer)};
    };
    std::ranges::sort(peers, std::greater{}, merit);
    peers.resize(std::min(peers.size(), peers_tried));
    return peers;
}

void Keeper::copy_to(std::vector<NodeId> peers, const HoldCopy& copy, const std::function<void(NodeId)>& then,
                     int silences) {
    if (peers.empty()) return then(no_node);
    context_.calls.call(
        peers.front(), copy, copy_timeout,
        [this, peers, copy, then, silences](const Result<Done>& result) mutable {
            if (result) return then(peers.front());
            const std::string& code = result.error().code;
            if (code == "busy") return copy_to(std::move(peers), copy, then);
            if (code == unreachable && context_.view.alive(peers.front()) && ++silences < max_silences)
                return copy_to(std::move(peers), copy, then, silences);
            peers.erase(peers.begin());
            copy_to(std::move(peers), copy, then);
        });
}

void Keeper::review() {
    ReviewPins request;
    std::vector<std::string> keys;
    auto held = held_.upper_bound(reviewed_);
    for (; held != held_.end() && keys.size() < reviewed_at_once; ++held) {
        if (context_.environment.wall() < held->second.review_at) continue;
        keys.push_back(held->first);
        request.pins.push_back(held->second.pin);
    }
    reviewed_ = held == held_.end() ? "" : keys.back();
    if (keys.empty()) return;

    const Millis next_review = context_.environment.wall() + logs_review_period;
    context_.coordinator.ask(request, [this, keys, next_review](Result<ReviewPins::Reply> reply) {
        if (!reply || reply->verdicts.size() != keys.size()) return;
        for (std::size_t i = 0; i < keys.size(); ++i) {
            const auto found = held_.find(keys[i]);
            const store::Verdict verdict = reply->verdicts[i];
            if (found == held_.end()) continue;
            if (verdict == store::Verdict::release ||
                (verdict == store::Verdict::keep_logs && found->second.logs.empty())) {
                context_.database.erase(keys[i]);
                held_.erase(found);
            } else if (verdict == store::Verdict::keep_logs) {
                save(keys[i], {found->second.pin, found->second.logs, {}, next_review});
            }
        }
        for (const auto& [pin, set] : reply->lone_copies) top_up(pin, set);
    });
}

void Keeper::top_up(store::PinId pin, const store::FileSet& set) {
    if (!topping_up_.insert(pin).second) return;
    copy_to(candidates(no_node), {pin, set}, [this, pin](NodeId peer) {
        if (peer == no_node) return void(topping_up_.erase(pin));
        context_.coordinator.ask(Propose{store::AddHolder{pin, peer}},
                                 [this, pin](const Result<Propose::Reply>&) { topping_up_.erase(pin); });
    });
}

}  // namespace grid::node
