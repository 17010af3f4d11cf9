// Improves a legal placement by simulated annealing. The cost is a sum over pairs of units: the
// edges of each net's spanning tree, and its critical connections. Both are found anew each round.
#pragma once

#include "occupancy.h"
#include "timing.h"

class Annealing {
    static constexpr int ROUNDS = 100, LAST_ROUNDS = 20, SWEEPS = 6, MOVES_A_SWEEP = 4;
    static constexpr int TALLEST_SWAP = 24;
    static constexpr float HOT = 5, COLD = 0.25f;
    // A slice with more inputs than this crowds its switch box.
    static constexpr float EASY_PINS = 16, CROWDING = 0.12f;

    struct Edge {
        int other;
        float weight;
    };
    struct Step {
        int unit, site, slot;
    };

    Problem &p;
    Occupancy &o;
    Timing &timing;
    Random &random;
    std::vector<std::vector<Edge>> edges;
    std::vector<Point> now, next;  // Of each unit; they differ only while a move is weighed.
    std::vector<Step> steps;
    std::array<std::vector<int>, RESOURCES> nearest;  // The site for each point of a grid.
    int width = 0, height = 0;
    float temperature = HOT;

    void map_sites() {
        for (const Site &s : p.sites)
            width = std::max(width, int(2 * s.at.x) + 2), height = std::max(height, int(s.at.y) + 2);
        for (int resource = 0; resource < RESOURCES; resource++) {
            nearest[resource].assign(width * height, NONE);
            std::vector<float> least(width * height, INFINITY);
            for (const Column &c : p.columns)
                for (int y = 0, site = c.first; y < height && p.sites[site].resource == resource; y++) {
                    while (site < c.last && p.sites[site].at.y + p.sites[site + 1].at.y < 2 * y) site++;
                    for (int x = 0; x < width; x++) {
                        float gap = distance(p.sites[site].at, {x / 2.f, float(y)});
                        if (gap < least[y * width + x]) least[y * width + x] = gap, nearest[resource][y * width + x] = site;
                    }
                }
        }
    }

    int site_near(int resource, Point at) const {
        int x = std::clamp(int(2 * at.x + 0.5f), 0, width - 1), y = std::clamp(int(at.y + 0.5f), 0, height - 1);
        return nearest[resource][y * width + x];
    }

    void link(int a, int b, float weight) {
        if (a == b || (p.units[a].piece == p.units[b].piece)) return;
        for (auto [from, to] : {std::pair(a, b), std::pair(b, a)}) {
            auto same = std::find_if(edges[from].begin(), edges[from].end(), [to = to](Edge e) { return e.other == to; });
            if (same == edges[from].end())
                edges[from].push_back({to, weight});
            else
                same->weight += weight;
        }
    }

    void find_edges() {
        for (auto &each : edges) each.clear();
        struct Waiting {
            int unit, nearest;
            float gap;
        };
        std::vector<Waiting> waiting;
        wire_length = 0;
        for (const Net &net : p.nets) {
            int last = p.driver_unit(net.first);
            for (int c = net.first; c < net.end; c++) {
                waiting.push_back({p.sink_unit(c), last, INFINITY});
                if (timing.weights[c] > 0.05f) link(last, p.sink_unit(c), timing.weights[c]);
            }
            while (!waiting.empty()) {  // Prim's algorithm.
                Waiting *best = &waiting[0];
                for (Waiting &w : waiting) {
                    if (float gap = distance(now[w.unit], now[last]); gap < w.gap) w.gap = gap, w.nearest = last;
                    if (w.gap < best->gap) best = &w;
                }
                link(best->unit, best->nearest, 1);
                wire_length += best->gap, last = best->unit;
                *best = waiting.back(), waiting.pop_back();
            }
        }
    }

    float crowding(const Contents &c) const {
        float pins = 0;
        for (int unit : c.slots) pins += unit == NONE ? 0 : p.units[unit].pins;
        return pins > EASY_PINS ? CROWDING * (pins - EASY_PINS) * (pins - EASY_PINS) : 0;
    }

    // Whether `steps` are worth taking, at a further cost of `change`. If so, they are taken.
    bool take(float change) {
        for (const Step &s : steps) next[s.unit] = p.sites[s.site].at;
        for (const Step &s : steps) {
            Point from = now[s.unit], to = next[s.unit];
            for (const Edge &e : edges[s.unit]) {
                Point was = now[e.other], is = next[e.other];
                float seen = was.x == is.x && was.y == is.y ? 1 : 0.5f;  // Else from both ends.
                change += seen * e.weight * (distance(to, is) - distance(from, was));
            }
        }
        bool taken = change <= 0 || (change < 12 * temperature && random.share() < std::exp(-change / temperature));
        for (const Step &s : steps)
            if (taken)
                now[s.unit] = next[s.unit], o.site_of[s.unit] = s.site, o.slot_of[s.unit] = s.slot;
            else
                next[s.unit] = now[s.unit];
        return taken;
    }

    bool swap_units(int unit, int target) {
        int source = o.site_of[unit], from = o.slot_of[unit], to = from / LANES * LANES + random.below(LANES);
        int other = o.contents[target].slots[to];
        if (source == target || (other != NONE && !p.pieces[p.units[other].piece].loose)) return false;
        Contents left = o.contents[source], reached = o.contents[target];
        left.slots[from] = other, reached.slots[to] = unit;
        if (!o.is_legal(reached) || !o.is_legal(left)) return false;
        steps.assign({{unit, target, to}});
        if (other != NONE) steps.push_back({other, source, from});
        float eased = crowding(o.contents[source]) + crowding(o.contents[target]);
        if (!take(crowding(left) + crowding(reached) - eased)) return false;
        o.contents[source] = left, o.contents[target] = reached;
        return true;
    }

    // Exchanges all that two stretches of sites hold. They grow until neither cuts a piece.
    bool swap_sites(int a, int b) {
        const Column &first = p.columns[p.sites[a].column], &second = p.columns[p.sites[b].column];
        auto joined = [&](int site) { return site >= 0 && o.contents[site].joined; };
        int own = a, own_count = 1, count = 1, shift = b - a;
        while (joined(own - 1)) own--, own_count++;
        while (joined(own + own_count - 1)) own_count++;
        std::vector<std::pair<int, int>> &moves = site_moves;
        moves.clear();
        if (&first == &second && std::abs(shift) <= own_count) {
            // A piece that slides along its column changes places with what it passes.
            int passed = std::abs(shift), edge = shift > 0 ? own + own_count - 1 : own - 1, way = shift > 0 ? 1 : -1;
            auto inside = [&] { return own - passed * (way < 0) >= first.first && edge + passed * (way > 0) <= first.last; };
            while (inside() && joined(edge + way * passed)) passed++;
            if (!shift || !inside()) return false;
            for (int n = 0; n < own_count; n++) moves.push_back({own + n, own + n + way * passed});
            int start = way > 0 ? own + own_count : own - passed;
            for (int n = 0; n < passed; n++) moves.push_back({start + n, start + n - way * own_count});
        } else {
            for (; joined(a - 1) || joined(b - 1); a--, b--, count++)
                if (a == first.first || b == second.first) return false;
            for (; joined(a + count - 1) || joined(b + count - 1); count++)
                if (a + count > first.last || b + count > second.last) return false;
            if (count > std::max(TALLEST_SWAP, own_count) || std::abs(shift) < count) return false;
            for (int n = 0; n < count; n++) moves.push_back({a + n, b + n}), moves.push_back({b + n, a + n});
        }
        steps.clear(), carried.clear();
        for (auto [from, to] : moves) {
            const Contents &c = o.contents[from];
            if (c.memory && !p.sites[to].memory) return false;
            carried.push_back(c);
            for (int slot = 0; slot < SLOTS; slot++)
                if (c.slots[slot] != NONE) steps.push_back({c.slots[slot], to, slot});
        }
        if (!take(0)) return false;
        for (size_t n = 0; n < moves.size(); n++) o.contents[moves[n].second] = carried[n];
        return true;
    }

    void try_move(const Piece &piece) {
        int unit = piece.units[random.below(piece.units.size())];
        float reach = (1.6f + temperature) * (piece.resource == SLICE ? 1 : 5);
        Point aim = now[unit];
        if (!random.below(3) && !edges[unit].empty()) {
            // Towards a neighbour, but not far: wire is the same anywhere between two, delay is not.
            Point other = now[edges[unit][random.below(edges[unit].size())].other];
            for (int axis : {0, 1}) aim[axis] += std::clamp(other[axis] - aim[axis], -2 * reach, 2 * reach);
            reach /= 2;
        }
        int target = site_near(piece.resource, {aim.x + random.within(reach), aim.y + random.within(reach)});
        if (piece.loose && random.below(24))
            swap_units(unit, target);
        else
            swap_sites(o.site_of[unit], target);
    }

    std::vector<std::pair<int, int>> site_moves;
    std::vector<Contents> carried;

  public:
    double wire_length = 0;

    Annealing(Problem &problem, Occupancy &occupancy, Timing &timing_, Random &random_)
        : p(problem), o(occupancy), timing(timing_), random(random_), edges(p.units.size()) {
        map_sites();
        for (const Unit &u : p.units) now.push_back(u.at);
        next = now;
    }

    // Of the last rounds, which differ little in wire, it keeps the one with the shortest path.
    template <class Report> void run(Report report) {
        std::vector<int> sites, slots;
        float shortest = INFINITY;
        for (int round = 0;; round++) {
            for (size_t u = 0; u < now.size(); u++) p.units[u].at = now[u];
            timing.update(), find_edges(), report(round, ROUNDS);
            if (round > ROUNDS - LAST_ROUNDS && timing.slowest_ns < shortest)
                shortest = timing.slowest_ns, sites = o.site_of, slots = o.slot_of;
            if (round == ROUNDS) break;
            temperature = HOT * std::pow(COLD / HOT, float(round) / (ROUNDS - 1));
            // Several moves a piece, so that its edges stay in the cache.
            for (int sweep = 0; sweep < SWEEPS; sweep++)
                for (const Piece &piece : p.pieces)
                    for (int tried = 0; tried < MOVES_A_SWEEP; tried++) try_move(piece);
        }
        o.site_of = sites, o.slot_of = slots;
    }
};
