// The other side of each of the accelerator's AXI ports.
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
    uint64_t room = UINT64_MAX;

    Sink(Design& design, int seed)
        : data(design.port("m_axis_tdata")), keep(design.port("m_axis_tkeep")),
          last(design.port("m_axis_tlast")), valid(design.port("m_axis_tvalid")),
          ready(design.port("m_axis_tready")), stall(seed) {}

    void drive() { ready.set(room && !stall.now()); }

    void sample(uint64_t cycle) {
        if (!valid.get() || !ready.get()) return;
        beats.push_back({data.get(), cycle, uint32_t(keep.get()), uint32_t(last.get())});
        --room;
    }
};

// Answers bursts in order, each `latency` cycles after its request, at a sustained rate.
struct Ddr {
    static constexpr size_t kBurstsInFlight = 8;  // As an HP port of a Zynq.
    static constexpr int kSlaveError = 2, kDecodeError = 3;
    struct Burst {
        uint64_t address, beats, due;
    };
    struct Region {
        const uint8_t* data;
        uint64_t bytes;
    };

    Signal address, length, requested, accepting, data, response, last, valid, ready;
    Stall stall;
    std::map<uint64_t, Region> regions;
    std::deque<Burst> bursts;
    double bytes_per_cycle = 8, credit = 0;
    uint64_t latency = 1, beats = 0, failures = 0;
    bool offered = false;

    Ddr(Design& design, int seed)
        : address(design.port("m_axi_araddr")), length(design.port("m_axi_arlen")),
          requested(design.port("m_axi_arvalid")), accepting(design.port("m_axi_arready")),
          data(design.port("m_axi_rdata")), response(design.port("m_axi_rresp")),
          last(design.port("m_axi_rlast")), valid(design.port("m_axi_rvalid")),
          ready(design.port("m_axi_rready")), stall(seed) {}

    void drive(uint64_t cycle) {
        accepting.set(bursts.size() < kBurstsInFlight && !stall.now());
        if (credit < 8) credit += bytes_per_cycle;
        if (!offered && !bursts.empty() && bursts.front().due <= cycle && credit >= 8 &&
            !stall.now()) {
            offered = true;
            credit -= 8;
            offer(bursts.front());
        }
        valid.set(offered);
    }

    void offer(const Burst& burst) {
        uint64_t word = stall.noise();
        int status = kDecodeError;
        auto after = regions.upper_bound(burst.address);
        if (failures) {
            --failures;
            status = kSlaveError;
        } else if (after != regions.begin()) {
            const auto& [start, region] = *std::prev(after);
            if (burst.address - start + 8 <= region.bytes) {
                std::memcpy(&word, region.data + (burst.address - start), 8);
                status = 0;
            }
        }
        data.set(word);
        response.set(status);
        last.set(burst.beats == 1);
    }

    void sample(uint64_t cycle) {
        if (requested.get() && accepting.get())
            bursts.push_back({address.get(), length.get() + 1, cycle + latency});
        if (!offered || !ready.get()) return;
        offered = false;
        ++beats;
        bursts.front().address += 8;
        if (--bursts.front().beats == 0) bursts.pop_front();
    }
};

// One AXI4-Lite access at a time.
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
    Signal awaddr, wdata, wstrb, araddr, rdata;
    uint32_t value = 0;

    explicit Registers(Design& design)
        : aw(design, "aw"), w(design, "w"), b(design, "b"), ar(design, "ar"), r(design, "r"),
          awaddr(design.port("s_axi_awaddr")), wdata(design.port("s_axi_wdata")),
          wstrb(design.port("s_axi_wstrb")), araddr(design.port("s_axi_araddr")),
          rdata(design.port("s_axi_rdata")) {}

    void write(uint32_t address, uint32_t data) {
        awaddr.set(address & 0xFFF);
        wdata.set(data);
        wstrb.set(0xF);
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
