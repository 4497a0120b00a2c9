#include "base/codec.hpp"
#include "store/blobs/manifest_writer.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/temp_folder.hpp"

using namespace grid;
using namespace grid::store;

namespace {

struct Fixture {
    test::TempFolder folder;
    DiskBlobFiles files{folder.path()};
    ManifestWriter writer{files, 1000};

    void add(const std::string& path, std::string_view data, std::size_t piece = SIZE_MAX) {
        writer.begin_file(path, 04755);
        for (; !data.empty(); data.remove_prefix(std::min(piece, data.size())))
            writer.append(data.substr(0, piece));
        writer.end_file();
    }
};

}  // namespace

TEST_CASE_METHOD(Fixture, "small files ride in the manifest, without set-id bits") {
    add("b", "two");
    add("a", "one");
    const NewFiles made = writer.finish();
    CHECK_FALSE(made.set.has_blobs());
    CHECK(made.set.manifest.find("b")->data == "two");
    CHECK(made.set.manifest.find("a")->mode == 0755);
}

TEST_CASE_METHOD(Fixture, "a blob is the same however its content arrives") {
    const std::size_t size = GENERATE(4097, chunk_bytes, 2 * chunk_bytes + 1);
    const std::string data = random_bytes(size);
    add("whole", data);
    add("pieces", data, 70'001);
    const NewFiles made = writer.finish();
    REQUIRE(made.blobs.size() == 2);
    CHECK(made.blobs[0].blob.id() == made.blobs[1].blob.id());
    CHECK(made.blobs[1].blob.chunks.size() == (size + chunk_bytes - 1) / chunk_bytes);
    CHECK((files.read(*made.blobs[1].file, 0, size + 1) == data));
}

TEST_CASE_METHOD(Fixture, "many small files share blobs, and each can be read back") {
    writer.allow_packing();
    std::map<std::string, std::string> given;
    for (int i = 0; i < 900; ++i) {
        const auto& [path, data] = *given
                                        .emplace((i % 300 == 299 ? "taken/" : "f") + std::to_string(i),
                                                 random_bytes(i == 500 ? 50'000 : 2000 + i))
                                        .first;
        add(path, data);
    }
    const NewFiles taken = writer.take("taken");
    REQUIRE(taken.set.manifest.files.size() == 3);
    for (const File& file : taken.set.manifest.files) CHECK((file.data == given.at(file.path)));

    const NewFiles made = writer.finish();
    CHECK(made.blobs.size() < 120);
    std::map<Hash, FileNumber> numbers;
    for (const NewBlob& each : made.blobs) numbers[each.blob.id()] = *each.file;
    const auto manifest = decode<Manifest>(files.read(*made.blobs.back().file, 0, mib));
    CHECK(manifest.files.size() == 897);
    CHECK_FALSE(manifest.find("f500")->slice);
    for (const File& file : manifest.files) {
        const std::string read = file.blob ? files.read(numbers.at(file.blob->id()),
                                                        file.slice.value_or(Slice{}).offset, file.size())
                                           : std::string(file.data);
        REQUIRE((read == given.at(file.path)));
    }
}

TEST_CASE_METHOD(Fixture, "a long manifest becomes a blob, and too long a one is refused") {
    for (int i = 0; i < 1000; ++i) writer.add_folder("folder" + std::to_string(i), 0755);
    CHECK_THROWS_WITH(writer.add_folder("one more", 0755), Catch::Contains("more than 1000 files"));
    const NewFiles made = writer.finish();
    REQUIRE(made.set.listing);
    CHECK(decode<Manifest>(files.read(*made.blobs.back().file, 0, mib)).files.size() == 1000);
}

TEST_CASE_METHOD(Fixture, "a folder's contents exclude names that only begin like it") {
    for (const char* path : {"data", "data.txt", "data/a", "data/b/c", "data0", "data2/a"}) add(path, "");
    CHECK(writer.finish().set.manifest.below("data").size() == 2);
}

TEST_CASE("names that could leave a folder are known") {
    for (const char* path : {"a", "a/b", "..a", "a../b", ".hidden"}) CHECK(stays_inside(path));
    for (const char* path : {"", "/a", "..", "a/../../b", "a/", "./a"}) CHECK_FALSE(stays_inside(path));
    CHECK_FALSE(stays_inside({"a\0b", 3}));
}
