#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "base/fields.hpp"

namespace grid {

// What went wrong, with the values involved, and what to do about it. Thrown, or passed as a value.
struct Error : std::exception {
    std::string message;
    std::string cure;
    std::string code = "invalid";  // stable, for programs; docs/api.md lists them

    Error() = default;
    Error(std::string what, std::string remedy, std::string kind = "invalid")
        : message(std::move(what)), cure(std::move(remedy)), code(std::move(kind)) {}
    const char* what() const noexcept override { return message.c_str(); }
    GRID_FIELDS(code, message, cure)
};

// "cannot ACTION: <errno's text>".
Error os_error(std::string_view action, std::string cure = {});

// What a callback gets from work that may have failed.
template <class T>
class Result {
public:
    Result(T value) : held_(std::move(value)) {}
    Result(Error error) : held_(std::move(error)) {}

    explicit operator bool() const { return held_.index() == 0; }
    const Error& error() const { return std::get<1>(held_); }
    // These throw the error, if there is one.
    T& operator*() {
        if (!*this) throw Error(error());
        return std::get<0>(held_);
    }
    T* operator->() { return &**this; }

private:
    std::variant<T, Error> held_;
};

// The value of work that has none.
struct Done {
    GRID_FIELDS()
};

[[noreturn]] void assertion_failed(const char* condition, const char* file, int line);

}  // namespace grid

// For grid's own invariants, never for input. Stays on in release builds: stopping beats corrupting.
#define GRID_ASSERT(condition) \
    ((condition) ? void(0) : ::grid::assertion_failed(#condition, __FILE__, __LINE__))
