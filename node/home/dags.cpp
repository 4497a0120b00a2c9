#include "node/home/dags.hpp"

#include "job/terms.hpp"
#include "store/records.hpp"

namespace grid::node {

Dags::Dags(Context& context) : context_(context) {
    store::each<User>(context.database, store::key(LocalKey::dag), {}, [&](std::string_view key, User user) {
        unfinished_[store::key_number(key, 0)] = user;
        return true;
    });
    context.timers.every(1s, [this] { tend(); });
}

void Dags::follow(const Deliver& group, const Ledger::Open& batch) {
    if (!batch.jobs.batch().shared.contains(job::attribute::dag) || group.parcels.empty() ||
        group.parcels.front().event.kind != store::EventKind::submitted)
        return;
    unfinished_[group.batch] = batch.user;
    store::save(context_.database, store::key(LocalKey::dag, group.batch), batch.user);
    context_.timers.after({}, [this] { tend(); });
}

void Dags::tend() {
    std::erase_if(unfinished_, [&](const auto& dag) {
        try {
            if (context_.environment.folders().tend_dag(dag.second, dag.first)) return false;
        } catch (const Error& error) {
            context_.log(error.message);
            return false;
        }
        context_.database.erase(store::key(LocalKey::dag, dag.first));
        return true;
    });
}

}  // namespace grid::node
