#include "node/home/streams.hpp"

#include "job/devices.hpp"
#include "job/program.hpp"
#include "job/runs.hpp"
#include "node/home/delivery_plan.hpp"
#include "node/service/logs.hpp"
#include "store/records.hpp"

namespace grid::node {
namespace {

// Each look costs the coordinator a query, so a quiet job is looked at less and less often.
constexpr Millis shortest_stream_pause = 250ms, longest_stream_pause = 4s;

std::string stream_key(store::JobId job, bool errors) {
    return store::key(LocalKey::stream, job.batch, job.proc, errors);
}

}  // namespace

Streams::Streams(Context& context, Queries& queries, Transfer& transfer)
    : context_(context), queries_(queries), transfer_(transfer) {
    store::each<Record>(
        context.database, store::key(LocalKey::stream), {}, [&](std::string_view, const Record& record) {
            read_later(streams_[{record.job, record.errors}] = std::make_shared<Stream>(Stream{record}));
            return true;
        });
}

void Streams::follow(const Deliver& group, Ledger::Open& batch, const std::function<void()>& then) {
    const auto may_stream = [&](const char* attribute) {
        const auto shared = batch.jobs.batch().shared.find(attribute);
        return shared != batch.jobs.batch().shared.end() ? shared->second != "false"
                                                         : job::has_attribute(batch.jobs.batch(), attribute);
    };
    if (!may_stream("StreamOut") && !may_stream("StreamErr")) return then();
    const auto left = std::make_shared<std::size_t>(1);  // for the loop below
    const auto one_done = [left, then] {
        if (--*left == 0) then();
    };
    for (const Parcel& parcel : group.parcels) {
        const bool starts = parcel.event.kind == store::EventKind::started;
        if (!starts && !parcel.event.ends_attempt()) continue;
        for (const bool errors : {false, true}) {
            const StreamPtr stopped = stop(parcel.event.attempt_id().job, errors);
            if (!stopped || !stopped->writing) continue;
            ++*left;
            stopped->on_written = one_done;
        }
        if (starts && parcel.attempt && parcel.attempt->active()) start(parcel, batch);
    }
    one_done();
}

void Streams::start(const Parcel& parcel, Ledger::Open& batch) {
    const store::JobId job = parcel.event.attempt_id().job;
    const classad::Ad ad = batch.jobs.ad(job.batch, job.proc);
    const job::Outputs outputs = job::outputs_of(ad);
    for (const bool errors : {false, true}) {
        const std::string& path = errors ? outputs.stderr_path : outputs.stdout_path;
        const auto wants = [&](const char* attribute) {
            return classad::evaluate_attribute(attribute, ad).is_true();
        };
        // With one file for both, all is in stdout.
        const bool wanted = outputs.stdout_path == outputs.stderr_path
                                ? !errors && (wants("StreamOut") || wants("StreamErr"))
                                : wants(errors ? "StreamErr" : "StreamOut");
        if (!wanted || path.empty() || job::is_device(path)) continue;
        const Record record{batch.user, batch.owner,
                            path,       0666U & ~umask_of(batch.jobs.batch()),
                            job,        parcel.attempt->ordinal,
                            errors};
        store::save(context_.database, stream_key(job, errors), record);
        read_later(streams_[{job, errors}] = std::make_shared<Stream>(Stream{record}));
    }
}

Streams::StreamPtr Streams::stop(store::JobId job, bool errors) {
    const auto found = streams_.extract({job, errors});
    if (found.empty()) return nullptr;
    context_.database.erase(stream_key(job, errors));
    found.mapped()->stopped = true;
    return found.mapped();
}

void Streams::read_later(const StreamPtr& stream) {
    const auto answered = [this, stream](Result<api::Logs::Reply> reply) {
        if (stream->stopped) return;
        if (reply && !reply->data.empty()) return write(stream, std::move(reply->data));
        const bool may_go_on =
            reply ? !reply->end : reply.error().code == "unavailable" || reply.error().code == "busy";
        stream->pause = std::clamp(2 * stream->pause, shortest_stream_pause, longest_stream_pause);
        may_go_on ? read_later(stream) : void(stop(stream->record.job, stream->record.errors));
    };
    context_.timers.after(stream->pause, [this, stream, answered] {
        if (stream->stopped) return;
        const Record& record = stream->record;
        read_logs(
            context_, queries_, transfer_, {record.owner},
            {record.job.text(), std::string(record.errors ? store::result_stderr : store::result_stdout),
             stream->offset, record.ordinal},
            answered);
    });
}

void Streams::write(const StreamPtr& stream, Bytes data) {
    const Record& record = stream->record;
    const std::uint64_t end = stream->offset + data.size();
    stream->pause = data.size() < store::chunk_bytes ? shortest_stream_pause : 0ms;
    stream->writing = true;
    auto work = [&folders = context_.environment.folders(), user = record.user,
                 steps = std::vector<Step>{step::Write{record.path, stream->offset, std::move(data),
                                                       record.mode}}] { return folders.apply(user, steps); };
    in_background(context_.environment, Threads::deliveries, std::move(work),
                  [this, stream, end](const Result<std::vector<std::uint64_t>>& written) {
                      stream->writing = false;
                      if (stream->on_written) std::exchange(stream->on_written, {})();
                      // The user may have removed the file, or the disk may be full. It is then begun again.
                      stream->offset = written ? end : 0;
                      if (!written) stream->pause = longest_stream_pause;
                      read_later(stream);
                  });
}

}  // namespace grid::node
