// DDR, behind each AXI master of a design. Its channels drive and sample as the ports do.
#pragma once

#include <algorithm>
#include <map>

#include "ports.h"

// What all ports to DDR share.
struct Ddr {
    static constexpr size_t kBurstsInFlight = 8;  // As an HP port of a Zynq.
    static constexpr uint64_t kPageBytes = 4096;  // No burst may cross a multiple of this.
    static constexpr int kSlaveError = 2, kDecodeError = 3;
    struct Region {
        uint8_t* data;
        uint64_t bytes;
    };

    std::map<uint64_t, Region> regions;
    double bytes_per_cycle = 8;
    uint64_t latency = 1;
    bool shared = false;  // Whether that rate is of all channels together, or of each.
    double credit = 0;    // Bytes that the channels may move, if it is shared.
    std::string violation;

    // A channel moves a beat while any credit is left, so an idle DDR saves up for no burst.
    void earn() { credit = std::min(credit, 0.0) + bytes_per_cycle; }

    // The bytes at `address`, or null if they are not mapped.
    uint8_t* beat(uint64_t address, uint64_t bytes) const {
        auto after = regions.upper_bound(address);
        if (after == regions.begin()) return nullptr;
        const auto& [start, region] = *std::prev(after);
        return address - start + bytes <= region.bytes ? region.data + (address - start) : nullptr;
    }
};

// One direction of a port to DDR: its requests, its rate, and the errors that are injected.
struct DdrChannel {
    struct Burst {
        uint64_t address, beats, due;
        int status;
    };

    Ddr& ddr;
    Signal address, length, requested, accepting, data, valid, ready;
    Stall stall;
    std::deque<Burst> bursts;
    double credit = 0;
    uint64_t beats = 0, failures = 0;
    bool offered = false;

    // `way` is "r" or "w".
    DdrChannel(Design& design, Ddr& ddr, const std::string& port, const std::string& way, int seed)
        : ddr(ddr), address(design.port(port + "_a" + way + "addr")),
          length(design.port(port + "_a" + way + "len")),
          requested(design.port(port + "_a" + way + "valid")),
          accepting(design.port(port + "_a" + way + "ready")),
          data(design.port(port + "_" + way + "data")),
          valid(design.port(port + "_" + way + "valid")),
          ready(design.port(port + "_" + way + "ready")), stall(seed) {}

    virtual ~DdrChannel() = default;
    virtual void reset() = 0;
    virtual void drive(uint64_t cycle) = 0;
    virtual void sample(uint64_t cycle) = 0;

    bool exists() const { return requested.data; }
    bool has_credit() const { return ddr.shared ? ddr.credit > 0 : credit >= data.bytes; }
    void spend() { (ddr.shared ? ddr.credit : credit) -= data.bytes; }

    void drive_requests() {
        accepting.set(bursts.size() < Ddr::kBurstsInFlight && !stall.now());
        if (credit < data.bytes) credit += ddr.bytes_per_cycle;
    }

    void sample_requests(uint64_t cycle) {
        if (!requested.get() || !accepting.get()) return;
        const Burst burst{address.get(), length.get() + 1, cycle + ddr.latency, 0};
        if (burst.address % Ddr::kPageBytes + burst.beats * data.bytes > Ddr::kPageBytes)
            ddr.violation = "a burst to DDR crosses a multiple of 4 KB";
        bursts.push_back(burst);
    }

    // Where the oldest burst's next beat lies. If nowhere, `status` says why.
    uint8_t* locate(int& status) {
        uint8_t* place = failures ? nullptr : ddr.beat(bursts.front().address, data.bytes);
        if (!place) status = failures ? Ddr::kSlaveError : Ddr::kDecodeError;
        if (failures) --failures;
        return place;
    }
};

// Answers bursts in order, each `latency` cycles after its request, at a sustained rate.
struct DdrReads final : DdrChannel {
    Signal response, last;

    DdrReads(Design& design, Ddr& ddr, const std::string& port, int seed)
        : DdrChannel(design, ddr, port, "r", seed), response(design.port(port + "_rresp")),
          last(design.port(port + "_rlast")) {}

    void reset() override {
        bursts.clear();
        valid.set(offered = false);
    }

    void drive(uint64_t cycle) override {
        drive_requests();
        if (!offered && !bursts.empty() && bursts.front().due <= cycle && has_credit() &&
            !stall.now()) {
            offered = true;
            spend();
            data.set(stall.noise());
            int status = 0;
            if (const uint8_t* place = locate(status)) std::memcpy(data.data, place, data.bytes);
            response.set(status);
            last.set(bursts.front().beats == 1);
        }
        valid.set(offered);
    }

    void sample(uint64_t cycle) override {
        sample_requests(cycle);
        if (!offered || !ready.get()) return;
        offered = false;
        ++beats;
        bursts.front().address += data.bytes;
        if (--bursts.front().beats == 0) bursts.pop_front();
    }
};

// Takes beats at a sustained rate, and answers a burst `latency` cycles after its last.
struct DdrWrites final : DdrChannel {
    Signal strobes, last, response, answering, listening;
    std::deque<Burst> written;

    DdrWrites(Design& design, Ddr& ddr, const std::string& port, int seed)
        : DdrChannel(design, ddr, port, "w", seed), strobes(design.port(port + "_wstrb")),
          last(design.port(port + "_wlast")), response(design.port(port + "_bresp")),
          answering(design.port(port + "_bvalid")), listening(design.port(port + "_bready")) {}

    void reset() override {
        bursts.clear();
        written.clear();
        answering.set(offered = false);
    }

    void drive(uint64_t cycle) override {
        drive_requests();
        // Shared credit is spent before the next channel asks. A master's `valid` is a register.
        const bool takes =
            !bursts.empty() && has_credit() && (!ddr.shared || valid.get()) && !stall.now();
        ready.set(takes);
        if (takes && ddr.shared) spend();
        offered = offered || (!written.empty() && written.front().due <= cycle && !stall.now());
        answering.set(offered);
        if (offered) response.set(written.front().status);
    }

    void sample(uint64_t cycle) override {
        if (offered && listening.get()) {
            offered = false;
            written.pop_front();
        }
        if (valid.get() && ready.get()) take(cycle);
        sample_requests(cycle);
    }

    void take(uint64_t cycle) {
        Burst& burst = bursts.front();
        if (uint8_t* place = locate(burst.status)) {
            const uint64_t mask = strobes.get();
            for (size_t byte = 0; byte < data.bytes; ++byte)
                if (mask >> byte & 1) place[byte] = static_cast<const uint8_t*>(data.data)[byte];
        }
        if (last.get() != (burst.beats == 1)) ddr.violation = "WLAST is not on a burst's last beat";
        if (!ddr.shared) spend();
        ++beats;
        burst.address += data.bytes;
        if (--burst.beats == 0) {
            burst.due = cycle + ddr.latency;
            written.push_back(burst);
            bursts.pop_front();
        }
    }
};
