#pragma once

// JSON for anything that base/codec.hpp can pack, so that --json has the same names as the API.

#include <string>
#include <string_view>

#include "base/codec.hpp"
#include "cli/output.hpp"

namespace grid::cli {

// On one line. Bytes that are not UTF-8 become U+FFFD.
std::string json_from_msgpack(std::string_view packed);

template <class T>
std::string to_json(const T& value) {
    Packer packer{.named = true};
    pack(packer, value);
    return json_from_msgpack(packer.out);
}

template <class T>
void print_json(const T& value) {
    print(to_json(value) + "\n");
}

// Prints an array as its elements arrive, one on each line.
class JsonArray {
public:
    template <class T>
    void add(const T& element) {
        print(std::exchange(empty_, false) ? "[\n" : ",\n");
        print(to_json(element));
    }
    void finish() const { print(empty_ ? "[]\n" : "\n]\n"); }

private:
    bool empty_ = true;
};

}  // namespace grid::cli
