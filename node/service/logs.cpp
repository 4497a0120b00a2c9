#include "node/service/logs.hpp"

#include "node/coordinator/requests.hpp"
#include "node/worker/messages.hpp"

namespace grid::node {
namespace {

constexpr Millis park = 5s;
constexpr Millis worker_timeout = 5s;

class LogRead : public std::enable_shared_from_this<LogRead> {
public:
    LogRead(Context& context, Queries& queries, Transfer& transfer, const store::Caller& caller,
            const api::Logs& request, Then<api::Logs::Reply> then)
        : context_(context),
          queries_(queries),
          transfer_(transfer),
          request_(request),
          locate_{caller, job::Selector::parse(request.id), request.attempt},
          then_(std::move(then)) {}

    void locate() {
        queries_.ask(locate_, then_,
                     [self = shared_from_this()](const Locate::Reply& place, std::string warning) {
                         self->warning_ = std::move(warning);
                         self->located(place);
                     });
    }

private:
    void located(const Locate::Reply& place) {
        const bool waited_in_vain = locate_.park > 0ms && place.stage() == locate_.seen && !place.settled;
        const auto& attempt = place.attempt;
        if (!attempt && request_.attempt != 0 && (place.settled || !request_.follow)) {
            throw Error{fmt::format("job {} has had no attempt {}", place.job.text(), request_.attempt),
                        "leave the number out for the latest", "not_found"};
        }
        if (!attempt || attempt->phase == store::Phase::assigned) {
            if (place.settled || !request_.follow || waited_in_vain) return answer(0, {}, place.settled);
            return await_change(place);
        }
        if (!attempt->outcomes.empty()) {
            if (place.batch.delivered >= attempt->event) explain_loss(place.job);
            return read_result(*attempt);
        }
        if (attempt->active()) return waited_in_vain ? worker_is_silent(*attempt) : read_live(place);
        if (request_.follow || attempt->started_at == 0ms)
            return answer(attempt->started_at == 0ms ? 0 : attempt->ordinal, {}, true);
        throw Error{
            fmt::format("attempt {} of job {} was stopped before it ended, and its output was not kept",
                        attempt->ordinal, place.job.text()),
            fmt::format("`grid jobs {}` says what became of it", place.job.text()), "not_found"};
    }

    void explain_loss(store::JobId job) {
        then_ = [job, then = std::move(then_)](Result<api::Logs::Reply> reply) {
            if (reply || reply.error().code != files_lost) return then(std::move(reply));
            then(Error{fmt::format("the pool no longer keeps the output of job {}", job.text()),
                       "look where it was delivered or fetched", files_lost});
        };
    }

    void await_change(const Locate::Reply& place) {
        // Nothing changes without a majority.
        if (!warning_.empty())
            return request_.follow ? then_(context_.view.unavailable())
                                   : answer(place.attempt->ordinal, {}, false);
        locate_.seen = place.stage();
        locate_.park = park;
        locate();
    }

    void read_live(const Locate::Reply& place) {
        const ReadLog read{{place.job, place.attempt->number},
                           request_.stream == store::result_stderr,
                           request_.offset,
                           request_.follow ? park : 0ms};
        context_.calls.call(place.attempt->placements.front().node, read, read.park + worker_timeout,
                            [self = shared_from_this(), place](Result<ReadLog::Reply> data) {
                                if (data && *data)
                                    return self->answer(place.attempt->ordinal, std::move(**data), false);
                                self->await_change(place);
                            });
    }

    void worker_is_silent(const store::Attempt& attempt) {
        const NodeId worker = attempt.placements.front().node;
        if (request_.follow || context_.view.alive(worker)) return answer(attempt.ordinal, {}, false);
        throw Error{
            fmt::format("the job runs on {}, which does not answer", context_.view.roster().name_of(worker)),
            "try again later: if that machine stays silent, the job runs elsewhere", "unavailable"};
    }

    void read_result(const store::Attempt& attempt) {
        const store::FileSet& set = attempt.outcomes.front().files;
        transfer_.open(set, or_fail(then_, [self = shared_from_this(), set,
                                            ordinal = attempt.ordinal](const ManifestPtr& result) {
                           const store::File* file = result->find(self->request_.stream);
                           if (file == nullptr) return self->answer(ordinal, {}, true);
                           self->transfer_.read(
                               *file, set.holders, self->request_.offset, log_page_bytes,
                               or_fail(self->then_, [self, ordinal, size = file->size()](std::string data) {
                                   const bool end = self->request_.offset + data.size() >= size;
                                   self->answer(ordinal, std::move(data), end);
                               }));
                       }));
    }

    void answer(std::uint32_t ordinal, std::string data, bool end) const {
        const std::uint64_t next = request_.offset + data.size();
        then_(api::Logs::Reply{std::move(data), next, end, ordinal, warning_});
    }

    Context& context_;
    Queries& queries_;
    Transfer& transfer_;
    api::Logs request_;
    Locate locate_;
    Then<api::Logs::Reply> then_;
    std::string warning_;
};

}  // namespace

void read_logs(Context& context, Queries& queries, Transfer& transfer, const store::Caller& caller,
               const api::Logs& request, const Then<api::Logs::Reply>& then) {
    if (request.stream != store::result_stdout && request.stream != store::result_stderr) {
        throw Error{fmt::format("there is no stream \"{}\"", printable(request.stream.substr(0, 80))),
                    "ask for stdout or stderr"};
    }
    std::make_shared<LogRead>(context, queries, transfer, caller, request, then)->locate();
}

}  // namespace grid::node
