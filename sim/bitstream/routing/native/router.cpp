// Usage: router PROBLEM ROUTES. Nets negotiate for wires, and the critical ones get the quickest.
// Writes each terminal's pin, and then each switch as its net, its box and its number.
// Exit status 3: it found no routes that share nothing.
#include <cstdio>
#include <fstream>

#include "routes.h"
#include "timing.h"

class Negotiation {
    static constexpr int MOST_PASSES = 150, ROUNDS = 16, IDLE_ROUNDS = 4;
    static constexpr float FIRST_TOLL_NS = 0.06f, TOLL_GROWTH = 1.4f, MOST_TOLL_NS = 300, HISTORY_NS = 0.02f;
    // Shares of the period: from where a path is urgent, and from where a round routes it again.
    static constexpr float URGENT_FROM = 0.55f, AGAIN_FROM = 0.88f;
    static constexpr float MOST_URGENCY = 0.98f, KEPT = 0.85f;
    // A limit on work, not on time, so that routes repeat.
    static constexpr int64_t MOST_WORK = 400'000'000;

    Routes &routes;
    Timing &timing;
    std::vector<float> urgency;

    // Urgency fades slowly, or a path that has just been mended would be let go again.
    void retime() {
        timing.update(routes.delays_ns);
        for (size_t t = 0; t < urgency.size(); t++) {
            float share = std::max(timing.longest_ns[t] / timing.period_ns - URGENT_FROM, 0.f) / (1 - URGENT_FROM);
            float now = MOST_URGENCY * std::min(1.1f * share * share, 1.f);
            urgency[t] = std::max(now, KEPT * urgency[t] + (1 - KEPT) * now);
        }
    }

    // Routes the terminals that have no route, share a node, or lie on a path beyond `slow_ns`.
    bool pass(float toll, float slow_ns) {
        std::vector<int> open;
        for (size_t net = 0; net < routes.now.trees.size(); net++) {
            open.clear();
            for (int t = routes.first_terminal[net]; t < routes.first_terminal[net + 1]; t++)
                if (routes.now.branch_of[t] == NONE || timing.longest_ns[t] > slow_ns || routes.is_contested(t))
                    open.push_back(t);
            if (open.empty()) continue;
            for (int t : open) routes.now.branch_of[t] = NONE;
            routes.prune(net);
            std::stable_sort(open.begin(), open.end(), [&](int a, int b) { return urgency[a] > urgency[b]; });
            for (int t : open)
                if (!routes.connect(t, urgency[t], toll)) return false;
            routes.time(net);
        }
        return true;
    }

    bool settle() {
        float toll = FIRST_TOLL_NS;
        for (int n = 0; n < MOST_PASSES && routes.work < MOST_WORK; n++) {
            if (!pass(toll, timing.period_ns * (n < 3 ? AGAIN_FROM : n < 20 ? 0.97f : 2))) return false;
            retime();
            if (!routes.charge_shared(HISTORY_NS)) return true;
            toll = std::min(toll * TOLL_GROWTH, MOST_TOLL_NS);
        }
        return false;
    }

  public:
    Routing best;

    Negotiation(Routes &routes_, Timing &timing_) : routes(routes_), timing(timing_), urgency(routes.terminals.size()) {}

    bool run() {
        retime();
        float shortest = INFINITY;
        for (int round = 0, idle = 0; round < ROUNDS && idle < IDLE_ROUNDS && settle(); round++, idle++) {
            if (timing.period_ns < shortest - 0.005f) shortest = timing.period_ns, best = routes.now, idle = -1;
            std::printf("after round %d, about %.0f MHz\n", round + 1, 1000 / shortest);
            std::fflush(stdout);
        }
        return shortest < INFINITY;
    }
};

int main(int, char **arguments) {
    std::ifstream in(arguments[1], std::ios::binary);
    Graph graph(in);
    Routes routes(graph, in);
    Timing timing(in);
    Negotiation negotiation(routes, timing);
    if (!negotiation.run()) return 3;
    routes.now = negotiation.best;
    std::ofstream out(arguments[2]);
    for (size_t t = 0; t < routes.terminals.size(); t++) out << routes.pin_number(t) << '\n';
    for (size_t net = 0; net < routes.now.trees.size(); net++)
        for (const Branch &b : routes.now.trees[net])
            if (b.parent != NONE) out << net << ' ' << b.place / graph.wires << ' ' << b.by << '\n';
    return !out.flush();
}
