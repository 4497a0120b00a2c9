#include "node/service/image_service.hpp"

#include "node/api/site_messages.hpp"
#include "node/coordinator/requests.hpp"

namespace grid::node {
namespace {

void list_images(Context& context, const Client& client, api::Images /*request*/,
                 const Then<api::Images::Reply>& then) {
    context.view.roster().require_format(4, "keeping images");
    context.coordinator.ask(
        ListImages{client.caller}, or_fail(then, [&context, then](const ListImages::Reply& known) {
            api::Images::Reply reply;
            for (const store::Image& image : known) {
                api::Image& row = reply.images.emplace_back(api::Image{
                    image.name, image.digest, image.owner, image.imported, image.bytes, image.used_at / 1s});
                for (const NodeId holder : image.files.holders)
                    row.holders.push_back(context.view.roster().name_of(holder));
            }
            std::ranges::stable_sort(reply.images, {}, &api::Image::name);
            then(std::move(reply));
        }));
}

void add(Context& context, Images& images, Submissions& submissions, const Client& client,
         const api::AddImage& request, const Then<api::AddImage::Reply>& then) {
    context.view.roster().require_format(4, "keeping images");
    const job::ImageName name = job::ImageName::parse(request.name);
    const auto answer = [then, name](const ReadyImage& image) {
        then(api::AddImage::Reply{name.text(), image.outline.digest, image.warning});
    };
    if (request.archive.empty()) {
        submissions.check_submitter(client);
        return images.resolve(name, client.caller.name, request.credentials,
                              or_fail(then, [&images, answer, name, owner = client.caller.name,
                                             key = request.key](const ReadyImage& image) {
                                  if (!key.empty()) images.set_aside(owner, key, name, image);
                                  answer(image);
                              }));
    }
    if (name.is_digest())
        throw Error{"an imported image cannot be named by a digest", "give it a name like lab/python:3.11"};
    const store::Image entry{
        .name = name.text(), .owner = client.caller.admin ? "" : client.caller.name, .imported = true};
    images.convert(submissions.take_uploaded(client, request.key, request.uploaded, request.archive),
                   request.archive, or_fail(then, [&images, entry, then, answer](const ReadyImage& image) {
                       images.publish(entry, image, or_fail(then, [answer, image](Done) { answer(image); }));
                   }));
}

void forget(Context& context, const Client& client, const api::RemoveImage& request, const Then<Done>& then) {
    context.view.roster().require_format(4, "keeping images");
    const std::string name = job::ImageName::parse(request.name).text();
    context.coordinator.ask(
        ListImages{client.caller}, or_fail(then, [&context, client, name, then](ListImages::Reply known) {
            std::erase_if(known, [&](const store::Image& image) { return image.name != name; });
            if (known.empty())
                throw Error{"the pool has no image " + name, "`grid image` lists them", "not_found"};
            // The caller's own; or else everyone's; or else, for an administrator, other users'.
            const auto distance = [&](const store::Image& image) {
                return image.owner == client.caller.name ? 0 : image.owner.empty() ? 1 : 2;
            };
            const int nearest = distance(std::ranges::min(known, {}, distance));
            if (nearest > 0) require_admin(client, "remove an image that is everyone's");
            store::ForgetImage command;
            for (const store::Image& image : known) {
                if (distance(image) == nearest) command.serials.push_back(image.serial);
            }
            context.coordinator.ask(Propose{command},
                                    or_fail(then, [then](const Propose::Reply&) { then(Done{}); }));
        }));
}

}  // namespace

void serve_images(Context& context, Images& images, Submissions& submissions, Ops& ops) {
    ops.serve<api::Images>(std::bind_front(list_images, std::ref(context)));
    ops.serve<api::AddImage>(
        std::bind_front(add, std::ref(context), std::ref(images), std::ref(submissions)));
    ops.serve<api::RemoveImage>(std::bind_front(forget, std::ref(context)));
}

}  // namespace grid::node
