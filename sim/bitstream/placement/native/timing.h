// Estimates the delays of a placement, and weighs each connection by how critical it is.
#pragma once

#include "problem.h"

class Timing {
    // A line through the delays of routed nets.
    static constexpr float WIRE_NS = 0.4f, ROW_NS = 0.045f;
    // A connection weighs more once its slowest path takes this share of the slowest of all.
    static constexpr float CRITICAL_FROM = 0.5f, MOST_WEIGHT = 24, KEPT = 0.88f;

    // The shell is small, and the layers would otherwise drag it away from the processor's pins.
    static constexpr float PIN_WEIGHT = 8;

    float least_weight(int c) const {
        bool pin = p.units[p.driver_unit(c)].piece == NONE || p.units[p.sink_unit(c)].piece == NONE;
        return pin ? PIN_WEIGHT : 0;
    }

    const Problem &p;
    std::vector<int> order;  // Of connections, each after all that lead to its driver.

  public:
    std::vector<float> weights;
    float slowest_ns = 0;

    explicit Timing(const Problem &problem) : p(problem), weights(p.connections.size()) {
        std::vector<int> waiting(p.cells.size()), ready;
        std::vector<std::vector<int>> leaving(p.cells.size());
        for (size_t c = 0; c < p.connections.size(); c++) {
            waiting[p.connections[c].sink] += p.connections[c].through;
            leaving[p.connections[c].driver].push_back(c);
            weights[c] = least_weight(c);
        }
        for (size_t cell = 0; cell < waiting.size(); cell++)
            if (!waiting[cell]) ready.push_back(cell);
        for (size_t next = 0; next < ready.size(); next++)
            for (int c : leaving[ready[next]]) {
                order.push_back(c);
                const Connection &each = p.connections[c];
                if (each.through && !--waiting[each.sink]) ready.push_back(each.sink);
            }
    }

    // Weights fade slowly, or a path that has just been mended would be let go again.
    void update() {
        std::vector<float> before(p.cells.size()), after(p.cells.size()), delay(weights.size());
        for (size_t cell = 0; cell < before.size(); cell++) before[cell] = p.cells[cell].launch_ns;
        slowest_ns = 0;
        for (int c : order) {
            const Connection &each = p.connections[c];
            const Unit &from = p.units[p.driver_unit(c)], &to = p.units[p.sink_unit(c)];
            bool inner = from.piece == to.piece && from.piece != NONE;
            delay[c] = each.cell_ns + (inner ? 0 : WIRE_NS + ROW_NS * distance(from.at, to.at));
            float arrival = before[each.driver] + delay[c];
            if (each.through) before[each.sink] = std::max(before[each.sink], arrival);
            slowest_ns = std::max(slowest_ns, arrival);
        }
        for (auto c = order.rbegin(); c != order.rend(); c++) {
            const Connection &each = p.connections[*c];
            float rest = delay[*c] + (each.through ? after[each.sink] : 0);
            after[each.driver] = std::max(after[each.driver], rest);
            float share = (before[each.driver] + rest) / slowest_ns;
            float urgency = std::max(share - CRITICAL_FROM, 0.f) / (1 - CRITICAL_FROM);
            float weight = std::max(MOST_WEIGHT * std::pow(urgency, 4.f), least_weight(*c));
            weights[*c] = KEPT * weights[*c] + (1 - KEPT) * weight;
        }
    }
};
