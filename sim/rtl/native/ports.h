// The other side of each AXI port of the accelerator, or of its shell.
// In a cycle, each drives its signals; the design settles; then each samples, before the edge.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <vector>

#include "design.h"

class Stall {
  public:
    explicit Stall(uint64_t seed) : random_(seed) {}
    bool now() { return odds > 0 && (random_() >> 11) * 0x1p-53 < odds; }
    uint64_t noise() { return random_(); }
    double odds = 0;

  private:
    std::mt19937_64 random_;
};

struct Source {
    Signal data, keep, last, valid, ready;
    Stall stall;
    std::deque<uint64_t> queue;
    bool offered = false;
    uint64_t beats = 0;
    int64_t first_cycle = -1;

    Source(Design& design, int seed)
        : data(design.port("s_axis_tdata")), keep(design.port("s_axis_tkeep")),
          last(design.port("s_axis_tlast")), valid(design.port("s_axis_tvalid")),
          ready(design.port("s_axis_tready")), stall(seed) {}

    void drive() {
        offered = offered || (!queue.empty() && !stall.now());
        valid.set(offered);
        data.set(offered ? queue.front() : stall.noise());
        keep.set(0xFF);
        last.set(offered && queue.size() == 1);
    }

    void sample(uint64_t cycle) {
        if (!offered || !ready.get()) return;
        queue.pop_front();
        offered = false;
        ++beats;
        if (first_cycle < 0) first_cycle = cycle;
    }
};

struct Beat {
    uint64_t data, cycle;
    uint32_t keep, last;
};

struct Sink {
    Signal data, keep, last, valid, ready;
    Stall stall;
    std::vector<Beat> beats;

    Sink(Design& design, int seed)
        : data(design.port("m_axis_tdata")), keep(design.port("m_axis_tkeep")),
          last(design.port("m_axis_tlast")), valid(design.port("m_axis_tvalid")),
          ready(design.port("m_axis_tready")), stall(seed) {}

    void drive() { ready.set(!stall.now()); }

    void sample(uint64_t cycle) {
        if (!valid.get() || !ready.get()) return;
        beats.push_back({data.get(), cycle, uint32_t(keep.get()), uint32_t(last.get())});
    }
};

// What all ports to DDR share. Each port has the whole of `bytes_per_cycle`.
struct Ddr {
    static constexpr size_t kBurstsInFlight = 8;  // As an HP port of a Zynq.
    static constexpr int kSlaveError = 2, kDecodeError = 3;
    struct Region {
        uint8_t* data;
        uint64_t bytes;
    };

    std::map<uint64_t, Region> regions;
    double bytes_per_cycle = 8;
    uint64_t latency = 1;

    // The eight bytes at `address`, or null if they are not mapped.
    uint8_t* beat(uint64_t address) const {
        auto after = regions.upper_bound(address);
        if (after == regions.begin()) return nullptr;
        const auto& [start, region] = *std::prev(after);
        return address - start + 8 <= region.bytes ? region.data + (address - start) : nullptr;
    }
};

// One direction of a port to DDR: its requests, its rate, and the errors that are injected.
struct DdrChannel {
    struct Burst {
        uint64_t address, beats, due;
        int status;
    };

    const Ddr& ddr;
    Signal address, length, requested, accepting;
    Stall stall;
    std::deque<Burst> bursts;
    double credit = 0;
    uint64_t beats = 0, failures = 0;
    bool offered = false;

    DdrChannel(Design& design, const Ddr& ddr, const std::string& request, int seed)
        : ddr(ddr), address(design.port(request + "addr")), length(design.port(request + "len")),
          requested(design.port(request + "valid")), accepting(design.port(request + "ready")),
          stall(seed) {}

    bool exists() const { return requested.data; }

    void drive_requests() {
        accepting.set(bursts.size() < Ddr::kBurstsInFlight && !stall.now());
        if (credit < 8) credit += ddr.bytes_per_cycle;
    }

    void sample_requests(uint64_t cycle) {
        if (requested.get() && accepting.get())
            bursts.push_back({address.get(), length.get() + 1, cycle + ddr.latency, 0});
    }

    // Where the oldest burst's next beat lies. If nowhere, `status` says why.
    uint8_t* locate(int& status) {
        uint8_t* place = failures ? nullptr : ddr.beat(bursts.front().address);
        if (!place) status = failures ? Ddr::kSlaveError : Ddr::kDecodeError;
        if (failures) --failures;
        return place;
    }
};

// Answers bursts in order, each `latency` cycles after its request, at a sustained rate.
struct DdrReads : DdrChannel {
    Signal data, response, last, valid, ready;

    DdrReads(Design& design, const Ddr& ddr, const std::string& port, int seed)
        : DdrChannel(design, ddr, port + "_ar", seed), data(design.port(port + "_rdata")),
          response(design.port(port + "_rresp")), last(design.port(port + "_rlast")),
          valid(design.port(port + "_rvalid")), ready(design.port(port + "_rready")) {}

    void reset() {
        bursts.clear();
        valid.set(offered = false);
    }

    void drive(uint64_t cycle) {
        drive_requests();
        if (!offered && !bursts.empty() && bursts.front().due <= cycle && credit >= 8 &&
            !stall.now()) {
            offered = true;
            credit -= 8;
            uint64_t word = stall.noise();
            int status = 0;
            if (const uint8_t* place = locate(status)) std::memcpy(&word, place, 8);
            data.set(word);
            response.set(status);
            last.set(bursts.front().beats == 1);
        }
        valid.set(offered);
    }

    void sample(uint64_t cycle) {
        sample_requests(cycle);
        if (!offered || !ready.get()) return;
        offered = false;
        ++beats;
        bursts.front().address += 8;
        if (--bursts.front().beats == 0) bursts.pop_front();
    }
};

// Takes whole beats at a sustained rate, and answers a burst `latency` cycles after its last.
struct DdrWrites : DdrChannel {
    Signal data, valid, ready, response, answering, listening;
    std::deque<Burst> written;

    DdrWrites(Design& design, const Ddr& ddr, const std::string& port, int seed)
        : DdrChannel(design, ddr, port + "_aw", seed), data(design.port(port + "_wdata")),
          valid(design.port(port + "_wvalid")), ready(design.port(port + "_wready")),
          response(design.port(port + "_bresp")), answering(design.port(port + "_bvalid")),
          listening(design.port(port + "_bready")) {}

    void reset() {
        bursts.clear();
        written.clear();
        answering.set(offered = false);
    }

    void drive(uint64_t cycle) {
        drive_requests();
        ready.set(!bursts.empty() && credit >= 8 && !stall.now());
        offered = offered || (!written.empty() && written.front().due <= cycle && !stall.now());
        answering.set(offered);
        if (offered) response.set(written.front().status);
    }

    void sample(uint64_t cycle) {
        if (offered && listening.get()) {
            offered = false;
            written.pop_front();
        }
        if (valid.get() && ready.get()) {
            Burst& burst = bursts.front();
            const uint64_t word = data.get();
            if (uint8_t* place = locate(burst.status)) std::memcpy(place, &word, 8);
            credit -= 8;
            ++beats;
            burst.address += 8;
            if (--burst.beats == 0) {
                burst.due = cycle + ddr.latency;
                written.push_back(burst);
                bursts.pop_front();
            }
        }
        sample_requests(cycle);
    }
};

// One access of one word at a time, on AXI4-Lite or AXI3.
struct Registers {
    struct Channel {
        Signal valid, ready;
        bool pending = false;
        Channel(Design& design, const std::string& name)
            : valid(design.port("s_axi_" + name + "valid")),
              ready(design.port("s_axi_" + name + "ready")) {}
        bool fired() const { return valid.get() && ready.get(); }
    };

    Channel aw, w, b, ar, r;
    Signal awaddr, wdata, wstrb, wlast, araddr, rdata;
    uint32_t value = 0;

    explicit Registers(Design& design)
        : aw(design, "aw"), w(design, "w"), b(design, "b"), ar(design, "ar"), r(design, "r"),
          awaddr(design.port("s_axi_awaddr")), wdata(design.port("s_axi_wdata")),
          wstrb(design.port("s_axi_wstrb")), wlast(design.port("s_axi_wlast")),
          araddr(design.port("s_axi_araddr")), rdata(design.port("s_axi_rdata")) {}

    void write(uint32_t address, uint32_t data) {
        awaddr.set(address & 0xFFF);
        wdata.set(data);
        wstrb.set(0xF);
        wlast.set(1);
        aw.pending = w.pending = b.pending = true;
    }

    void read(uint32_t address) {
        araddr.set(address & 0xFFF);
        ar.pending = r.pending = true;
    }

    bool busy() const { return b.pending || r.pending; }

    void drive() {
        for (Channel* request : {&aw, &w, &ar}) request->valid.set(request->pending);
        for (Channel* answer : {&b, &r}) answer->ready.set(answer->pending);
    }

    void sample() {
        if (r.fired()) value = rdata.get();
        for (Channel* channel : {&aw, &w, &b, &ar, &r})
            if (channel->fired()) channel->pending = false;
    }
};
