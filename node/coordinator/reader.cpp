#include "node/coordinator/reader.hpp"

namespace grid::node {
namespace {

constexpr std::size_t events_per_page = 1000;

}  // namespace

void Reader::answer(NodeId /*from*/, GetSettings /*request*/, const Then<GetSettings::Reply>& then) {
    then(context_.view.roster().settings);
}

void Reader::answer(NodeId /*from*/, GetEvents request, const Then<GetEvents::Reply>& then) {
    std::vector<store::Event> events = queue_.events(request.after, events_per_page);
    for (store::Event& event : events) event.reason = {};
    then(std::move(events));
}

void Reader::answer(NodeId /*from*/, const ListJobs& request, const Then<ListJobs::Reply>& then) {
    api::JobPage page = list_jobs(request, context_, queue_, batches_, wait_reason_);
    for (job::PlainAd& ad : page.jobs) {
        if (!ad.contains("CompletionDate")) continue;
        const std::string trouble = trouble_(*ad.at("ClusterId").get<std::int64_t>());
        if (!trouble.empty()) ad["ResultNote"] = {"its batch's results cannot all be delivered: " + trouble};
    }
    then(std::move(page));
}

void Reader::answer(NodeId from, Await request, const Then<Await::Reply>& then) {
    watchers_.await(from, std::move(request), then);
}

void Reader::answer(NodeId /*from*/, const Locate& request, const Then<Locate::Reply>& then) {
    watchers_.locate(request, then);
}

}  // namespace grid::node
