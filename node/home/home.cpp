#include "node/home/home.hpp"

#include <filesystem>

#include "node/coordinator/requests.hpp"
#include "store/records.hpp"

namespace grid::node {
namespace {

constexpr Millis review_period = 10s;
constexpr std::size_t reviewed_at_once = 2000;
constexpr std::size_t max_open_batches = 64;
constexpr std::size_t bytes_per_request = 4 * mib;

std::string folder_of(const std::string& path) { return std::filesystem::path(path).parent_path(); }

// Writes and flushes the temporary files, and returns the steps that will put everything in its place.
// An `earlier` try at the same group may have appended already, so the sizes that it measured stand.
std::vector<Step> write_temporaries(const DeliveryPlan& plan, const store::Blobs& blobs,
                                    const std::vector<Step>& earlier, User user, Folders& folders,
                                    store::BlobFiles& files) {
    std::vector<Step> steps, later;
    std::set<std::string> to_flush, to_flush_later;
    std::size_t bytes = 0;
    for (const auto& [file, temporary, holders] : plan.pieces) {
        to_flush_later.insert(folder_of(file.path));
        if (file.folder) {
            steps.emplace_back(step::MakeFolder{file.path, file.mode});
            continue;
        }
        steps.emplace_back(step::CheckPlace{file.path});
        const store::BlobHandle blob = file.blob ? blobs.at(file.blob->id()) : nullptr;
        std::uint64_t offset = 0;
        do {
            step::Write write{temporary, offset,
                              blob ? Bytes(files.read(*blob, offset, store::chunk_bytes)) : file.data};
            offset += store::chunk_bytes;
            if (offset >= file.size()) write.mode = file.mode;
            bytes += write.data.size() + temporary.size();
            steps.emplace_back(std::move(write));
            if (bytes < bytes_per_request) continue;
            folders.apply(user, std::exchange(steps, {}));
            bytes = 0;
        } while (offset < file.size());
        to_flush.insert({temporary, folder_of(temporary)});
        later.emplace_back(step::Rename{temporary, file.path});
    }
    // Another batch may have made or lengthened a log, and not flushed it yet. The journal must not count on
    // that.
    for (const auto& log : plan.user_logs) {
        steps.emplace_back(step::Measure{log.first});
        to_flush.insert({log.first, folder_of(log.first)});
    }
    steps.emplace_back(step::Flush{{to_flush.begin(), to_flush.end()}});
    const std::vector<std::uint64_t> sizes = folders.apply(user, steps);

    auto size = sizes.begin();
    for (const auto& [path, text] : plan.user_logs) {
        to_flush_later.insert(path);
        if (earlier.empty()) later.emplace_back(step::Append{path, *size++, text});
    }
    std::ranges::copy_if(earlier, std::back_inserter(later),
                         [](const Step& each) { return std::holds_alternative<step::Append>(each); });
    later.emplace_back(step::Flush{{to_flush_later.begin(), to_flush_later.end()}});
    return later;
}

}  // namespace

struct Home::Submission {
    User user;
    job::Batch batch;
    GRID_FIELDS(user, batch)
};

struct Home::Open {
    explicit Open(Submission submission)
        : user(submission.user), jobs(std::make_shared<job::Batch>(std::move(submission.batch))) {}
    User user;
    job::BatchReader jobs;
};

// A batch's latest group.
struct Home::Journal {
    store::Delivered receipt;
    std::vector<Step> steps;  // empty once they are done
    store::EventNumber after = 0;
    bool failed = false;  // the user may have removed the temporary files since, so they are written again
    GRID_FIELDS(receipt, steps, after, failed)
};

struct Home::Round {
    Deliver group;
    std::shared_ptr<Open> batch;
    std::function<void(const Error&)> fail;  // only its first call counts
    std::map<store::EventNumber, ManifestPtr> results;
    DeliveryPlan plan;
    store::Blobs blobs;
    std::size_t awaited = 0;
    std::vector<Step> earlier;  // of a try that failed
};

Home::Home(Context& context, Transfer& transfer) : context_(context), transfer_(transfer) {
    context.calls.serve<Deliver>([this](NodeId, Deliver group, const Then<store::Delivered>& then) {
        deliver(std::move(group), then);
    });
    context.timers.every(review_period, [this] { forget_settled(); });
}

void Home::record(store::BatchId id, const Hash& digest, User user, const job::Batch& batch,
                  std::function<void()> flushed) {
    store::save(context_.database, store::key(LocalKey::submission, id, digest), Submission{user, batch});
    context_.database.flush(std::move(flushed));
}

std::shared_ptr<Home::Open> Home::open(store::BatchId id, const Hash& digest) {
    const std::string key = store::key(LocalKey::submission, id, digest);
    if (const auto known = open_.find(key); known != open_.end()) return known->second;
    auto submission = store::load<Submission>(context_.database, key);
    if (!submission)
        throw Error{fmt::format("its home has no record of batch {}", id), "use `grid logs`", "not_found"};
    if (open_.size() >= max_open_batches) open_.erase(open_.begin());
    return open_[key] = std::make_shared<Open>(std::move(*submission));
}

void Home::deliver(Deliver group, const Then<store::Delivered>& then) {
    const store::BatchId id = group.batch;
    if (group.parcels.empty()) throw Error{"there is nothing to deliver", ""};
    const auto batch = open(id, group.digest);
    if (!under_way_.insert_or_assign(id, then).second) return;

    const auto fail = [this, id, failed = std::make_shared<bool>()](const Error& error) {
        if (!std::exchange(*failed, true)) answer(id, error);
    };
    const auto round = std::make_shared<Round>(Round{std::move(group), batch, fail});
    auto journal = store::load<Journal>(context_.database, store::key(LocalKey::journal, id));
    if (journal && journal->receipt.through > round->group.after) {
        if (!journal->failed) return commit(round, std::move(*journal));
        auto& parcels = round->group.parcels;
        if (parcels.back().event.number < journal->receipt.through)
            return fail({"the group is out of date", "", "busy"});
        std::erase_if(parcels, [&](const Parcel& parcel) {
            return parcel.event.number <= journal->after || parcel.event.number > journal->receipt.through;
        });
        round->group.after = journal->after;
        round->earlier = std::move(journal->steps);
    }
    open_results(round);
}

void Home::open_results(const RoundPtr& round) {
    const Then<Done> one_opened = or_fail(round->fail, [this, round](Done) {
        if (--round->awaited == 0) fetch_files(round);
    });
    round->awaited = 1;  // for this loop itself
    for (const Parcel& parcel : round->group.parcels) {
        if (parcel.outcome() == nullptr) continue;
        ++round->awaited;
        const auto opened = [round, one_opened, number = parcel.event.number](ManifestPtr manifest) {
            round->results[number] = std::move(manifest);
            one_opened(Done{});
        };
        transfer_.open(parcel.outcome()->files, or_fail(round->fail, opened));
    }
    one_opened(Done{});
}

void Home::fetch_files(const RoundPtr& round) {
    round->plan =
        plan_delivery(round->group, round->results,
                      {round->batch->jobs, context_.view.roster(), context_.self, context_.database});
    if (round->plan.pieces.empty() && round->plan.user_logs.empty())
        return answer(round->group.batch, round->plan.receipt);

    std::map<std::vector<NodeId>, std::vector<store::Blob>> by_holders;
    for (const auto& piece : round->plan.pieces) {
        if (piece.file.blob) by_holders[piece.holders].push_back(*piece.file.blob);
    }
    if (by_holders.empty()) return stage(round);
    round->awaited = by_holders.size();
    for (const auto& [holders, blobs] : by_holders) {
        transfer_.fetch(blobs, holders, or_fail(round->fail, [this, round](store::Blobs fetched) {
                            round->blobs.merge(fetched);
                            if (--round->awaited == 0) stage(round);
                        }));
    }
}

void Home::stage(const RoundPtr& round) {
    const auto work = [round, &folders = context_.environment.folders(),
                       &files = context_.environment.blob_files()] {
        return write_temporaries(round->plan, round->blobs, round->earlier, round->batch->user, folders,
                                 files);
    };
    in_background(context_.environment, Threads::deliveries, work,
                  or_fail(round->fail, [this, round](std::vector<Step> steps) {
                      const Journal journal{round->plan.receipt, std::move(steps), round->group.after};
                      store::save(context_.database, store::key(LocalKey::journal, round->group.batch),
                                  journal);
                      context_.database.flush([this, round, journal] { commit(round, journal); });
                  }));
}

void Home::commit(const RoundPtr& round, Journal journal) {
    const store::BatchId id = round->group.batch;
    if (journal.steps.empty()) return answer(id, journal.receipt);
    auto work = [&folders = context_.environment.folders(), user = round->batch->user,
                 steps = journal.steps] { return folders.apply(user, steps); };
    auto done = [this, round, id,
                 kept = std::move(journal)](const Result<std::vector<std::uint64_t>>& result) mutable {
        kept.failed = !result;
        if (result) kept.steps.clear();
        store::save(context_.database, store::key(LocalKey::journal, id), kept);
        if (result) return answer(id, kept.receipt);
        // Flushed first, or a replay could rename a temporary file that was being written again.
        context_.database.flush([round, error = result.error()] { round->fail(error); });
    };
    in_background(context_.environment, Threads::deliveries, std::move(work), std::move(done));
}

void Home::answer(store::BatchId id, const Result<store::Delivered>& result) {
    under_way_.extract(id).mapped()(result);
}

void Home::forget_settled() {
    ReviewPins request;
    const std::string from = std::exchange(reviewed_, {});
    context_.database.scan(store::key(LocalKey::submission), from,
                           [&](std::string_view key, std::string_view) {
                               if (request.pins.size() == reviewed_at_once) reviewed_ = key;
                               if (reviewed_.empty())
                                   request.pins.push_back(store::submission_pin(store::key_number(key, 0)));
                               return reviewed_.empty();
                           });
    if (request.pins.empty()) return;
    context_.coordinator.ask(request, [this, pins = request.pins](Result<ReviewPins::Reply> reply) {
        for (std::size_t i = 0; reply && i < std::min(pins.size(), reply->verdicts.size()); ++i) {
            const store::BatchId id = pins[i].job.batch;
            if (reply->verdicts[i] != store::Verdict::release || under_way_.contains(id)) continue;
            std::erase_if(open_, [&](const auto& batch) { return store::key_number(batch.first, 0) == id; });
            for (const LocalKey kind : {LocalKey::submission, LocalKey::journal, LocalKey::claim}) {
                store::erase_all(context_.database, store::key(kind, id));
            }
        }
    });
}

}  // namespace grid::node
