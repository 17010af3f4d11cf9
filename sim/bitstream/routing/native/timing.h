// Sign-off's timing graph, with the routes' delays left open. It tells how critical each one is.
#pragma once

#include <array>

#include "graph.h"

class Timing {
    // A path within one clock region is spared the skew between regions, so times go by region.
    static constexpr int REGIONS = 8;
    static constexpr float NEVER = -1e9f;
    using Times = std::array<float, REGIONS>;

    struct Launch {
        int32_t signal, region;
        float ns;
    };
    // Each comes after all that lead to its source. It takes `ns`, and its terminal's delay.
    struct Arc {
        int32_t source, terminal, target;
        float ns;
    };
    struct Check {
        int32_t source, terminal, region;
        float ns;
    };

    std::vector<float> credits_ns;
    std::vector<Launch> launches;
    std::vector<Arc> arcs;
    std::vector<Check> checks;
    std::vector<Times> before, after;

  public:
    float period_ns = 0;
    std::vector<float> longest_ns;  // Of the paths through each terminal.

    explicit Timing(std::istream &in)
        : credits_ns(read_rows<float>(in)), launches(read_rows<Launch>(in)), arcs(read_rows<Arc>(in)),
          checks(read_rows<Check>(in)) {
        int signals = 0;
        for (const Launch &l : launches) signals = std::max(signals, l.signal + 1);
        for (const Arc &a : arcs) signals = std::max({signals, a.source + 1, a.target + 1});
        for (const Check &c : checks) signals = std::max(signals, c.source + 1);
        before.resize(signals), after.resize(signals);
    }

    void update(const std::vector<float> &delays_ns) {
        Times never;
        never.fill(NEVER);
        std::fill(before.begin(), before.end(), never), std::fill(after.begin(), after.end(), never);
        longest_ns.assign(delays_ns.size(), 0), period_ns = 0;
        auto raise = [](float &kept, float ns) { kept = std::max(kept, ns); };
        auto wire = [&](int terminal) { return terminal == NONE ? 0 : delays_ns[terminal]; };
        auto lead_back = [&](int source, int terminal, int region, float rest) {
            raise(after[source][region], rest), raise(period_ns, before[source][region] + rest);
            if (terminal != NONE) raise(longest_ns[terminal], before[source][region] + rest);
        };
        for (const Launch &l : launches) raise(before[l.signal][l.region % REGIONS], l.ns);
        for (const Arc &a : arcs)
            for (int r = 0; r < REGIONS; r++)
                raise(before[a.target][r], before[a.source][r] + wire(a.terminal) + a.ns);
        for (const Check &c : checks)
            for (int r = 0; r < REGIONS; r++) {
                float credit = r == c.region ? credits_ns[r] : 0;
                lead_back(c.source, c.terminal, r, wire(c.terminal) + c.ns - credit);
            }
        for (auto a = arcs.rbegin(); a != arcs.rend(); a++)
            for (int r = 0; r < REGIONS; r++)
                lead_back(a->source, a->terminal, r, wire(a->terminal) + a->ns + after[a->target][r]);
    }
};
