#include "node/home/ledger.hpp"

#include "node/coordinator/requests.hpp"
#include "store/records.hpp"

namespace grid::node {
namespace {

constexpr Millis review_period = 10s;
constexpr std::size_t reviewed_at_once = 2000;
constexpr std::size_t max_open_batches = 64;

struct Seal {
    User user;
    Hash proof{};
    GRID_FIELDS(user, proof)
};

std::string key_of(store::BatchId id, const Hash& digest) {
    return store::key(LocalKey::submission, id, digest);
}

// It marks a batch that was delivered, and whose record stays only in case its failures are retried.
std::string resting_key(store::BatchId id) { return store::key(LocalKey::journal, id, 0); }

// The batches that have a journal or claims, which can outlast a record that was lost.
void add_strays(const store::Table& database, std::vector<store::PinId>& pins) {
    for (const LocalKey kind : {LocalKey::journal, LocalKey::claim, LocalKey::ended}) {
        for (std::optional<store::BatchId> next = 0; next && pins.size() < 2 * reviewed_at_once;) {
            database.scan(
                store::key(kind), store::key(kind, *std::exchange(next, std::nullopt)),
                [&](std::string_view key, std::string_view) {
                    next = pins.emplace_back(store::submission_pin(store::key_number(key, 0))).job.batch + 1;
                    return false;
                });
        }
    }
}

Error no_record() { return {"its home has no record of it", "use `grid fetch`", "not_found"}; }

}  // namespace

Hash digest_of(const std::string& description, store::FileSet inputs) {
    inputs.holders.clear();
    return hash_of(description + encode(inputs));
}

Ledger::Ledger(Context& context, const Hash& seal_key)
    : context_(context),
      seal_key_(seal_key),
      losses_(store::load<std::uint64_t>(context.database, store::key(LocalKey::refills)).value_or(0)) {
    context.timers.every(review_period, [this] { forget_settled(); });
}

bool Ledger::record(store::BatchId id, const Hash& digest, const Submission& submission) {
    const bool is_new = !context_.database.get(key_of(id, digest));
    store::save(context_.database, key_of(id, digest), submission);
    if (submission.epoch != context_.view.roster().epoch) on_new_epoch();
    return is_new;
}

void Ledger::drop(store::BatchId id, const Hash& digest) { context_.database.erase(key_of(id, digest)); }

void Ledger::open(const Deliver& group, const Then<std::shared_ptr<Open>>& then) {
    const std::string key = key_of(group.batch, group.digest);
    if (context_.database.get(resting_key(group.batch))) context_.database.erase(resting_key(group.batch));
    if (const auto known = open_.find(key); known != open_.end()) return then(known->second);
    auto submission = store::load<Submission>(context_.database, key);
    if (!submission && losses_ == 0) return then(no_record());
    if (!submission) {
        const Deliver heading{group.batch, group.digest, group.after};
        return take_back(heading, 0, {}, or_fail(then, [=, this](Done) { open(heading, then); }));
    }
    if (open_.size() >= max_open_batches) open_.erase(open_.begin());
    then(open_[key] = std::make_shared<Open>(std::move(*submission)));
}

void Ledger::take_back(const Deliver& group, std::uint32_t part, std::string description,
                       const Then<Done>& then) {
    const store::BatchId id = group.batch;
    const Hash digest = group.digest;
    // Whatever the coordinator's reason, it must not be taken for this node's own "no record".
    const auto unanswered = [then](const Error& error) { then(Error{error.message, "", "busy"}); };
    auto answered = [=, this, so_far = std::move(description)](const GetSubmission::Reply& reply) mutable {
        if (reply.description)
            return take_back(group, part + 1, std::move(so_far) + *reply.description, then);
        const store::BatchRecord& batch = reply.batch;
        // The record may be gone because all was delivered, and this be a former coordinator's late word.
        if (batch.delivered > group.after) return then(Error{"the group is out of date", "", "busy"});
        if (batch.seal.empty() || reseal(id, batch) != batch.seal || batch.digest != digest ||
            digest_of(so_far, reply.inputs) != digest)
            return then(no_record());
        record(id, digest,
               {decode<Seal>(batch.seal).user, decode<job::Description>(so_far).batch, batch.owner, batch.key,
                reply.inputs, batch.input_bytes, true, context_.view.roster().epoch});
        context_.log(fmt::format("took back its record of batch {}", id));
        then(Done{});
    };
    context_.coordinator.ask(GetSubmission{id, part}, or_fail(unanswered, std::move(answered)));
}

Bytes Ledger::seal(store::BatchId id, const Hash& digest, User user) const {
    return encode(Seal{user, hash_of(std::string(bytes_of(seal_key_)) + key_of(id, digest) + encode(user),
                                     "grid home's seal")});
}

Bytes Ledger::reseal(store::BatchId id, const store::BatchRecord& batch) const {
    return batch.seal.empty() ? Bytes() : seal(id, batch.digest, decode<Seal>(batch.seal).user);
}

void Ledger::note_loss() {
    losses_ = context_.random() | 1U;
    store::save(context_.database, store::key(LocalKey::refills), losses_);
}

std::optional<Ledger::Entry> Ledger::next_outdated() {
    const store::Epoch epoch = context_.view.roster().epoch;
    std::optional<Entry> found;
    const auto visit = [&](std::string_view key, Submission submission) {
        if (submission.epoch == epoch || submission.key.empty() ||
            context_.database.get(resting_key(store::key_number(key, 0))))
            return true;
        outdated_from_ = key;
        const std::size_t digest_at = store::key(LocalKey::submission, 0).size();
        found = {store::key_number(key, 0), decode<Hash>(key.substr(digest_at)), std::move(submission)};
        return false;
    };
    if (const auto from = std::exchange(outdated_from_, std::nullopt); from && epoch != store::Epoch{})
        store::each<Submission>(context_.database, store::key(LocalKey::submission), *from, visit);
    return found;
}

void Ledger::confirm(store::BatchId id, const Hash& digest, store::Epoch epoch) {
    auto submission = store::load<Submission>(context_.database, key_of(id, digest));
    if (!submission) return;
    submission->epoch = epoch;
    store::save(context_.database, key_of(id, digest), *submission);
}

void Ledger::forget_settled() {
    if (outdated_from_) return;  // the pool may not know yet what it lacks
    ReviewPins request;
    const std::string from = std::exchange(reviewed_, {});
    context_.database.scan(store::key(LocalKey::submission), from,
                           [&](std::string_view key, std::string_view) {
                               if (request.pins.size() == reviewed_at_once) reviewed_ = key;
                               if (reviewed_.empty())
                                   request.pins.push_back(store::submission_pin(store::key_number(key, 0)));
                               return reviewed_.empty();
                           });
    if (losses_ != 0 && reviewed_.empty()) add_strays(context_.database, request.pins);
    if (request.pins.empty()) return;
    context_.coordinator.ask(request, [this, pins = request.pins](Result<ReviewPins::Reply> reply) {
        for (std::size_t i = 0; reply && i < std::min(pins.size(), reply->verdicts.size()); ++i) {
            const store::BatchId id = pins[i].job.batch;
            if (reply->verdicts[i] == store::Verdict::keep_for_retry &&
                !context_.database.get(resting_key(id)))
                context_.database.put(resting_key(id), {});
            if (reply->verdicts[i] != store::Verdict::release || in_use(id)) continue;
            std::erase_if(open_, [&](const auto& batch) { return store::key_number(batch.first, 0) == id; });
            for (const LocalKey kind :
                 {LocalKey::submission, LocalKey::journal, LocalKey::claim, LocalKey::ended}) {
                store::erase_all(context_.database, store::key(kind, id));
            }
        }
    });
}

}  // namespace grid::node
