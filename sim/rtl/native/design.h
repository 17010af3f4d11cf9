// What the harness needs of a Verilated design. Only design.cpp is compiled anew for each.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>

// A signal's bytes, little endian. One that the design lacks has none, and reads as zero.
struct Signal {
    void* data = nullptr;
    size_t bytes = 0;

    uint64_t get() const {
        if (bytes == 1) return *static_cast<uint8_t*>(data);
        uint64_t value = 0;
        if (data) std::memcpy(&value, data, bytes < 8 ? bytes : 8);
        return value;
    }

    Signal word(size_t n) const { return {static_cast<uint8_t*>(data) + 8 * n, 8}; }

    void set(uint64_t value) const {
        if (bytes == 1) *static_cast<uint8_t*>(data) = value;
        else if (data) std::memcpy(data, &value, bytes < 8 ? bytes : 8);
    }
};

struct Design {
    virtual ~Design() = default;
    virtual void eval() = 0;
    virtual Signal port(const std::string& name) = 0;
    virtual Signal inner(const std::string& instance, const std::string& name) = 0;
};

// Registers and RAMs start random, and inputs at zero.
std::unique_ptr<Design> make_design(int seed);
