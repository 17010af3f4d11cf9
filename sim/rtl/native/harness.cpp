// The C interface that harness.py calls: a design, its ports, and probes on its inner streams.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <stdexcept>

#include "ddr.h"

// Verilator would only warn of a memory file that is missing, and end the process for a bad one.
void vl_fatal(const char* file, int line, const char*, const char* message) {
    std::string place = file ? file : "";
    throw std::runtime_error(place + (line ? ":" + std::to_string(line) : "") + ": " + message);
}

void vl_warn(const char* file, int line, const char* scope, const char* message) {
    vl_fatal(file, line, scope, message);
}

namespace {

// As `Counters` in harness.py.
struct Counters {
    uint64_t beats, valid, ready, frame_end, frame_cycles, blocked, starved, peak;
};

struct Probe {
    const uint8_t *valid, *ready;
    Signal payload;
    uint64_t frame_beats;
    std::vector<size_t> inputs;
    std::vector<uint8_t> captured;
    Counters counters{};
};

struct Harness {
    std::unique_ptr<Design> design;
    Signal clock, resetn;
    Registers registers;
    Source source;
    Sink sink;
    Ddr ddr;
    DdrReads reads, weights;  // The accelerator alone has only the first, for its weights.
    DdrWrites writes;
    std::deque<DdrReads> more_reads;  // Of a shared engine's further ports.
    std::deque<DdrWrites> more_writes;
    std::vector<DdrChannel*> present;
    std::vector<Probe> probes;
    uint64_t cycle = 0, last_move = 0, turn = 0;
    std::string fault;  // Such as a loop of logic that never settles. It stops the design.

    explicit Harness(int seed)
        : design(make_design(seed)), clock(design->port("aclk")), resetn(design->port("aresetn")),
          registers(*design), source(*design, 3 * seed), sink(*design, 3 * seed + 1),
          reads(*design, ddr, "m_axi", 3 * seed + 2),
          weights(*design, ddr, "m_axi_weights", ~seed), writes(*design, ddr, "m_axi", -seed) {
        std::vector<DdrChannel*> all{&reads, &weights, &writes};
        for (int number = 1; number < 4; ++number) {
            const std::string port = "m_axi" + std::to_string(number);
            all.push_back(&more_reads.emplace_back(*design, ddr, port, seed ^ number << 28));
            all.push_back(&more_writes.emplace_back(*design, ddr, port, ~seed ^ number << 28));
        }
        for (DdrChannel* channel : all)
            if (channel->exists()) present.push_back(channel);
        design->eval();
    }

    void edge(bool high) {
        clock.set(high);
        try {
            if (fault.empty()) design->eval();
        } catch (const std::exception& error) {
            fault = error.what();
        }
    }

    void step() {
        registers.drive();
        source.drive();
        sink.drive();
        drive_ddr();
        edge(false);
        if (registers.busy()) registers.sample();
        source.sample(cycle);
        sink.sample(cycle);
        for (DdrChannel* channel : present) channel->sample(cycle);
        for (Probe& probe : probes) sample(probe);
        edge(true);
        ++cycle;
    }

    // The channel that last got shared credit is the last to be offered more.
    void drive_ddr() {
        ddr.earn();
        const size_t first = turn;
        for (size_t n = 0; n < present.size(); ++n) {
            const size_t at = (first + n) % present.size();
            const double before = ddr.credit;
            present[at]->drive(cycle);
            if (ddr.credit != before) turn = at + 1;
        }
    }

    void sample(Probe& probe) {
        Counters& counters = probe.counters;
        counters.valid = *probe.valid;
        counters.ready = *probe.ready;
        if (counters.valid && counters.ready) {
            last_move = cycle;
            if (++counters.beats % probe.frame_beats == 0) {
                counters.frame_cycles = cycle - counters.frame_end;
                counters.frame_end = cycle;
            }
            const auto* bytes = static_cast<const uint8_t*>(probe.payload.data);
            probe.captured.insert(probe.captured.end(), bytes, bytes + probe.payload.bytes);
        }
        if (probe.inputs.empty()) return;
        bool lacking = false;
        for (size_t input : probe.inputs) lacking |= !probes[input].counters.valid;
        if (counters.valid && !counters.ready) ++counters.blocked;
        else if (lacking) ++counters.starved;
        const uint64_t taken = probes[probe.inputs[0]].counters.beats;
        if (taken > counters.beats) counters.peak = std::max(counters.peak, taken - counters.beats);
    }

    // In the order of `CHANNELS` in harness.py.
    std::array<DdrChannel*, 3> channels() { return {&reads, &writes, &weights}; }

    bool finish_access() {
        for (int patience = 1000; patience && registers.busy(); --patience) step();
        return !registers.busy();
    }
};

}  // namespace

#define API extern "C" __attribute__((visibility("default")))

// The design reads its memory files from the working directory, once, as it starts.
API Harness* harness_open(const char* folder, int seed, char* error, uint64_t error_bytes) {
    Harness* harness = nullptr;
    const int before = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    try {
        if (chdir(folder)) throw std::runtime_error(std::string(".: ") + std::strerror(errno));
        harness = new Harness(seed);
    } catch (const std::exception& fault) {
        std::strncpy(error, fault.what(), error_bytes - 1);
    }
    if (before >= 0) {
        [[maybe_unused]] const int ignored = fchdir(before);
        close(before);
    }
    return harness;
}

API void harness_close(Harness* h) { delete h; }

API void harness_reset(Harness* h) {
    h->source.queue.clear();
    h->source.offered = false;
    for (DdrChannel* channel : h->present) channel->reset();
    h->registers = Registers(*h->design);
    h->registers.drive();
    h->source.valid.set(0);
    h->resetn.set(0);
    for (int cycle = 0; cycle < 16; ++cycle) {  // As long as a Zynq's reset block holds it.
        h->edge(false);
        h->edge(true);
    }
    h->resetn.set(1);
    for (Probe& probe : h->probes) {
        probe.counters = {};
        probe.captured.clear();
    }
    for (int cycle = 0; cycle < 4; ++cycle) h->step();
}

API int64_t harness_read(Harness* h, uint64_t address) {
    h->registers.read(address);
    return h->finish_access() ? int64_t(h->registers.value) : -1;
}

API int64_t harness_write(Harness* h, uint64_t address, uint64_t value) {
    h->registers.write(address, value);
    return h->finish_access() ? 0 : -1;
}

API int64_t harness_run(Harness* h, uint64_t cycles, uint64_t beats, uint64_t until_last) {
    const std::vector<Beat>& out = h->sink.beats;
    uint64_t done = 0;
    for (; done < cycles && out.size() < beats; ++done) {
        if (until_last && !out.empty() && out.back().last) break;
        h->step();
    }
    return done;
}

API void harness_feed(Harness* h, const uint64_t* beats, uint64_t count) {
    h->source.queue.insert(h->source.queue.end(), beats, beats + count);
}

API void harness_collect(Harness* h, Beat* beats) {
    std::copy(h->sink.beats.begin(), h->sink.beats.end(), beats);
    h->sink.beats.clear();
}

API int64_t harness_fault(Harness* h, char* text, uint64_t bytes) {
    if (h->fault.empty()) h->fault = h->ddr.violation;
    std::strncpy(text, h->fault.c_str(), bytes - 1);
    return h->fault.size();
}

// As `Status` in harness.py.
API void harness_status(Harness* h, int64_t* fields) {
    const uint64_t status[] = {h->cycle,        h->source.queue.size(),
                               h->source.beats, uint64_t(h->source.first_cycle),
                               h->sink.beats.size(), h->reads.beats,
                               h->reads.bursts.size(), h->cycle - h->last_move};
    std::copy(std::begin(status), std::end(status), fields);
}

API void harness_stall(Harness* h, double input, double output, double ddr) {
    h->source.stall.odds = input;
    h->sink.stall.odds = output;
    for (DdrChannel* channel : h->present) channel->stall.odds = ddr;
}

API void harness_ddr(Harness* h, double bytes_per_cycle, uint64_t latency, uint64_t shared) {
    h->ddr.bytes_per_cycle = bytes_per_cycle;
    h->ddr.latency = latency;
    h->ddr.shared = shared;
}

// The bytes that all ports have read, then those that they have written.
API void harness_traffic(Harness* h, uint64_t* bytes) {
    for (DdrChannel* channel : h->present)
        bytes[dynamic_cast<DdrWrites*>(channel) != nullptr] += channel->beats * channel->data.bytes;
}

API void harness_map(Harness* h, uint64_t address, uint8_t* data, uint64_t bytes) {
    if (bytes) h->ddr.regions[address] = {data, bytes};
    else h->ddr.regions.erase(address);
}

API void harness_fail(Harness* h, uint64_t channel, uint64_t beats) {
    h->channels()[channel]->failures = beats;
}

// The bytes of a captured payload, or -1 if there is no such stream. Inputs come before outputs.
API int64_t harness_watch(Harness* h, const char* instance, const char* stream,
                          uint64_t frame_beats, uint64_t capture, const uint64_t* inputs,
                          uint64_t input_count) {
    auto find = [&](const char* member) {
        return h->design->inner(instance, std::string(stream) + "__" + member);
    };
    const Signal valid = find("valid"), ready = find("ready");
    const Signal payload = capture ? find("payload") : Signal{};
    if (!valid.data || !ready.data || (capture && !payload.data)) return -1;
    h->probes.push_back({static_cast<uint8_t*>(valid.data), static_cast<uint8_t*>(ready.data),
                         payload, frame_beats, {inputs, inputs + input_count}});
    return payload.bytes;
}

API int64_t harness_counters(Harness* h, uint64_t probe, Counters* counters) {
    *counters = h->probes[probe].counters;
    return h->probes[probe].captured.size();
}

API void harness_take(Harness* h, uint64_t probe, uint8_t* data, uint64_t bytes) {
    std::vector<uint8_t>& captured = h->probes[probe].captured;
    std::copy_n(captured.begin(), bytes, data);
    captured.erase(captured.begin(), captured.begin() + bytes);
}
