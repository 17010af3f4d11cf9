// The other side of the streams and registers of the accelerator, or of its shell.
// In a cycle, each drives its signals; the design settles; then each samples, before the edge.
#pragma once

#include <deque>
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

// Streams are fed and collected in words of 64 bits, of which a beat has one or more.
inline size_t words_of(const Signal& data) { return (data.bytes + 7) / 8; }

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
        const size_t words = words_of(data);
        offered = offered || (queue.size() >= words && !stall.now());
        valid.set(offered);
        for (size_t n = 0; n < words; ++n) data.word(n).set(offered ? queue[n] : stall.noise());
        keep.set(~0ull);
        last.set(offered && queue.size() == words);
    }

    void sample(uint64_t cycle) {
        if (!offered || !ready.get()) return;
        queue.erase(queue.begin(), queue.begin() + words_of(data));
        offered = false;
        beats += words_of(data);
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
        for (size_t n = 0, words = words_of(data); n < words; ++n) {
            const uint32_t kept = keep.get() >> 8 * n & 0xFF, ends = last.get() && n + 1 == words;
            beats.push_back({data.word(n).get(), cycle, kept, ends});
        }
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
