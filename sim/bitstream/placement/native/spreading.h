// The rough placement. By turns, springs pull the pieces together, and the result is spread over
// the sites that can hold it. Each piece is tied to its spread place ever more tightly.
#pragma once

#include "timing.h"

class Spreading {
    static constexpr int ROUNDS = 70, SOLVER_STEPS = 70;
    static constexpr float FIRST_TIE = 0.001f, LAST_TIE = 0.5f;
    // DSPs and block RAMs have few places, so they are held much harder and the logic follows them.
    // That halves the wire of a design that uses most DSPs.
    static constexpr float SCARCE_TIE = 30;
    // Logic that is packed more tightly than this takes the router long.
    static constexpr float USUAL_DENSITY = 0.7f;

    struct Spring {
        int a, b;
        float weight;
    };
    struct Load {
        int node;
        float area;
    };

    Problem &p;
    Timing &timing;
    std::vector<int> node_of;  // For each unit. The pieces come first, then the fixed units.
    std::vector<Point> pulled, spread;

    void solve(int axis, float tie) {
        int n = p.pieces.size();
        std::vector<Spring> springs;
        std::vector<float> diagonal(n), x(n), r(n), d(n), q(n);
        auto per_length = [](float w, float gap) { return w / std::max(std::abs(gap), 1.5f); };
        for (int i = 0; i < n; i++) {
            x[i] = pulled[i][axis];
            diagonal[i] = per_length(tie * strength[i], x[i] - spread[i][axis]);
            r[i] = diagonal[i] * (spread[i][axis] - x[i]);
        }
        for (const Net &net : p.nets) {
            // The sinks of a net share much of their wire.
            float each = std::pow(float(net.end - net.first), -0.6f);
            for (int c = net.first; c < net.end; c++) {
                int a = node_of[p.driver_unit(c)], b = node_of[p.sink_unit(c)];
                if (a == b) continue;
                float gap = pulled[b][axis] - pulled[a][axis];
                float w = per_length(each + timing.weights[c] / 4, gap);
                if (a < n) diagonal[a] += w, r[a] += w * gap;
                if (b < n) diagonal[b] += w, r[b] -= w * gap;
                if (a < n && b < n) springs.push_back({a, b, w});
            }
        }
        double before = 1;  // Conjugate gradients, scaled by the diagonal.
        for (int step = 0; step < SOLVER_STEPS; step++) {
            double now = 0, curve = 0;
            for (int i = 0; i < n; i++) now += r[i] * r[i] / diagonal[i];
            if (now < 1e-6) break;
            float kept = now / before;
            for (int i = 0; i < n; i++) d[i] = r[i] / diagonal[i] + kept * d[i], q[i] = diagonal[i] * d[i];
            for (const Spring &s : springs) q[s.a] -= s.weight * d[s.b], q[s.b] -= s.weight * d[s.a];
            for (int i = 0; i < n; i++) curve += d[i] * q[i];
            float length = now / curve;
            for (int i = 0; i < n; i++) x[i] += length * d[i], r[i] -= length * q[i];
            before = now;
        }
        for (int i = 0; i < n; i++) pulled[i][axis] = x[i];
    }

    // Halves the sites. Loads stay on their side of the cut, but for those that do not fit there.
    void divide(Point *sites, int count, Load *loads, int number, float capacity) {
        if (!number) return;
        if (count == 1) {
            for (int i = 0; i < number; i++) spread[loads[i].node] = *sites;
            return;
        }
        auto extent = [&](int axis) {
            auto [low, high] = std::minmax_element(
                sites, sites + count, [&](Point a, Point b) { return a[axis] < b[axis]; });
            return (*high)[axis] - (*low)[axis];
        };
        int axis = extent(1) > extent(0), half = count / 2;
        auto earlier = [&](Point a, Point b) {
            return a[axis] != b[axis] ? a[axis] < b[axis] : a[!axis] < b[!axis];
        };
        std::nth_element(sites, sites + half, sites + count, earlier);
        float cut = (sites[half][axis] + (*std::max_element(sites, sites + half, earlier))[axis]) / 2;
        std::sort(loads, loads + number,
                  [&](Load a, Load b) { return earlier(spread[a.node], spread[b.node]); });
        float total = 0, wanted = 0;
        for (int i = 0; i < number; i++) {
            total += loads[i].area;
            wanted += loads[i].area * (spread[loads[i].node][axis] < cut);
        }
        float room = std::max(capacity, total / count);
        wanted = std::min(std::max(wanted, total - room * (count - half)), room * half);
        int split = 0;
        for (float sum = 0; split < number && sum + loads[split].area / 2 < wanted;)
            sum += loads[split++].area;
        divide(sites, half, loads, split, capacity);
        divide(sites + half, count - half, loads + split, number - split, capacity);
    }

    void spread_over(int resource, bool memory) {
        std::vector<Point> sites;
        std::vector<Load> loads;
        float total = 0;
        for (const Site &s : p.sites)
            if (s.resource == resource && s.memory >= memory) sites.push_back(s.at);
        for (size_t i = 0; i < p.pieces.size(); i++) {
            const Piece &piece = p.pieces[i];
            if (piece.resource != resource || piece.memory < memory) continue;
            float lane = p.units[piece.units[0]].slot < LANES ? 1.f / LANES : 0.5f / LANES;
            loads.push_back({int(i), piece.loose && resource == SLICE ? lane : piece.height});
            total += loads.back().area;
        }
        float density = resource == SLICE ? std::max(USUAL_DENSITY, 1.1f * total / sites.size()) : 1;
        divide(sites.data(), sites.size(), loads.data(), loads.size(), std::min(density, 1.f));
    }

    std::vector<float> strength;  // Of each piece's tie: a large one must hold against its pins.

  public:
    Spreading(Problem &problem, Timing &timing_) : p(problem), timing(timing_) {}

    // Leaves each unit at the middle of its piece.
    void run(Random &random) {
        Point middle{0, 0};
        for (const Site &s : p.sites)
            for (int axis : {0, 1}) middle[axis] += s.at[axis] / p.sites.size();
        for (const Piece &piece : p.pieces) {
            pulled.push_back({middle.x + random.within(1), middle.y + random.within(1)});
            strength.push_back(0);
            for (int u : piece.units) strength.back() += 1 + p.units[u].pins / 3.f;
            if (piece.resource != SLICE) strength.back() *= SCARCE_TIE;
        }
        for (const Unit &u : p.units) {
            node_of.push_back(u.piece == NONE ? pulled.size() : u.piece);
            if (u.piece == NONE) pulled.push_back(u.at);
        }
        spread = pulled;
        for (int round = 0; round < ROUNDS; round++) {
            float tie = FIRST_TIE * std::pow(LAST_TIE / FIRST_TIE, float(round) / ROUNDS);
            for (int axis : {0, 1}) solve(axis, tie);
            spread = pulled;
            spread_over(SLICE, false), spread_over(SLICE, true);
            spread_over(DSP, false), spread_over(RAM, false);
            for (size_t u = 0; u < p.units.size(); u++) p.units[u].at = spread[node_of[u]];
            if (round > ROUNDS / 3) timing.update();
        }
    }
};
