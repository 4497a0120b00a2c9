#include "job/image.hpp"

#include "tests/support/catch.hpp"

using grid::job::ImageName;

TEST_CASE("an image's name is read as Docker reads it") {
    const std::string digest = "sha256:" + std::string(64, 'a');
    const auto [typed, whole] = GENERATE_COPY(table<std::string, std::string>({
        {"python", "docker.io/library/python:latest"},
        {"python:3.12", "docker.io/library/python:3.12"},
        {"docker://index.docker.io/lab/base", "docker.io/lab/base:latest"},
        {"Lab-01:5000/moths/base:V2", "lab-01:5000/moths/base:V2"},
        {"localhost/base", "localhost/base:latest"},
        {"[::1]:5000/base", "[::1]:5000/base:latest"},
        {"ghcr.io/a/b:tag@" + digest, "ghcr.io/a/b@" + digest},
    }));
    CHECK(ImageName::parse(typed).text() == whole);
    CHECK(ImageName::parse(whole).text() == whole);
}

TEST_CASE("what is no image's name is refused") {
    const std::string typed =
        GENERATE(as<std::string>{}, "", "Base", "a b", "base:", "base:a/b", "host:5000/", "host:5000/../a",
                 "http://host/base", "base@sha256:12", "./base", "base.tar", "a\nb", std::string(500, 'a'));
    CAPTURE(typed);
    CHECK_THROWS(ImageName::parse(typed));
}

TEST_CASE("a registry's tags are narrower than the pool's own") {
    const std::string tag = GENERATE(as<std::string>{}, ".1", "-1", std::string(129, 'a'));
    CAPTURE(tag);
    const ImageName name = ImageName::parse("base:" + tag);
    CHECK_THROWS_WITH(name.check_for_registry(), Catch::Contains("no registry can have"));
    CHECK_NOTHROW(ImageName::parse("base:_" + tag.substr(0, 127)).check_for_registry());
}
