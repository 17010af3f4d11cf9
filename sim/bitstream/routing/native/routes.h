// Each net's tree of nodes, and the search that leads it to one more terminal.
#pragma once

#include <queue>

#include "graph.h"

// Where a net starts, or one of the pins among which a terminal may choose.
struct End {
    int32_t owner, node;
    float ns;
};

struct Terminal {
    int32_t net, box;
};

struct Branch {
    int node, parent;  // A net's sources have no parent.
    int place, by;     // The switch `by` reads `place`.
    float ns;
};

// All that negotiation decides.
struct Routing {
    std::vector<std::vector<Branch>> trees;
    std::vector<int> branch_of, pin_of;  // For each terminal.
};

class Routes {
    static constexpr float USUAL_LOAD_PF = 0.009f;
    // Boxes by which a way may lead away from its terminal.
    static constexpr int STRAYING = 14;
    // The search takes the way still to go as so much longer, for a route that has time to spare.
    static constexpr float HASTE = 0.7f;

    struct Node {
        Metal metal;
        float history = 0, cost = 0;
        int visit = 0, place = NONE, by = NONE;  // In a tree, `place` is NONE and `by` the branch.
        int16_t left = INT16_MAX, right = 0, bottom = INT16_MAX, top = 0;  // Of its exits.
        int16_t users = 0;
        bool blocked = false;
    };

    const Graph &g;
    std::vector<Node> nodes;
    std::vector<End> sources, pins;
    std::vector<int> first_pin;
    int visit = 0;

    // Short wires cover the first boxes, and long ones the rest.
    static float way_ns(int dx, int dy) {
        return 0.035f * (dx + dy) + 0.025f * (std::min(dx, 10) + std::min(dy, 14));
    }

    static std::pair<int, int> gap(const Node &n, const Box &to) {
        return {std::max({n.left - to.x, to.x - n.right, 0}), std::max({n.bottom - to.y, to.y - n.top, 0})};
    }

  public:
    std::vector<Terminal> terminals;
    std::vector<int> first_terminal;  // Of each net.
    std::vector<float> delays_ns;     // Of each terminal.
    Routing now;
    int64_t work = 0;  // Nodes that the searches have expanded.

    Routes(const Graph &graph, std::istream &in) : g(graph), nodes(g.metal.size()) {
        for (size_t n = 0; n < nodes.size(); n++) nodes[n].metal = g.metal[n];
        for (int place : g.exits) {
            Node &n = nodes[g.node_at[place]];
            const Box &box = g.box_of(place);
            n.left = std::min<int>(n.left, box.x), n.right = std::max<int>(n.right, box.x);
            n.bottom = std::min<int>(n.bottom, box.y), n.top = std::max<int>(n.top, box.y);
        }
        for (int node : read_rows<int32_t>(in)) nodes[node].blocked = true;
        sources = read_rows<End>(in), terminals = read_rows<Terminal>(in), pins = read_rows<End>(in);
        now.trees.resize(sources.empty() ? 0 : sources.back().owner + 1);
        first_terminal = starts(terminals, now.trees.size(), [](Terminal t) { return t.net; });
        first_pin = starts(pins, terminals.size(), [](End pin) { return pin.owner; });
        for (const End &s : sources) now.trees[s.owner].push_back({s.node, NONE, NONE, NONE, s.ns});
        now.branch_of.assign(terminals.size(), NONE), now.pin_of = now.branch_of;
        for (const Terminal &t : terminals) {
            const Branch &source = now.trees[t.net][0];
            auto [dx, dy] = gap(nodes[source.node], g.boxes[t.box]);
            delays_ns.push_back(source.ns + 0.5f + way_ns(dx, dy));
        }
    }

    int pin_number(int terminal) const { return now.pin_of[terminal] - first_pin[terminal]; }

    // Whether its way has a node that another net uses too.
    bool is_contested(int terminal) const {
        const std::vector<Branch> &tree = now.trees[terminals[terminal].net];
        for (int b = now.branch_of[terminal]; b != NONE; b = tree[b].parent)
            if (nodes[tree[b].node].users > 1) return true;
        return false;
    }

    // Makes each node that nets share dearer for good, and counts their claims to such nodes.
    int charge_shared(float ns) {
        int claims = 0;
        for (const auto &tree : now.trees)
            for (const Branch &b : tree)
                if (nodes[b.node].users > 1) nodes[b.node].history += ns, claims++;
        return claims;
    }

    // Frees the nodes that lead to no terminal, since those have lost their branches.
    void prune(int net) {
        std::vector<Branch> &tree = now.trees[net];
        std::vector<int> moved(tree.size(), NONE);
        for (int t = first_terminal[net]; t < first_terminal[net + 1]; t++)
            for (int b = now.branch_of[t]; b != NONE && moved[b] == NONE; b = tree[b].parent) moved[b] = b;
        int kept = 0;
        for (size_t b = 0; b < moved.size(); b++) {
            Branch branch = tree[b];
            if (branch.parent != NONE && moved[b] == NONE) {
                nodes[branch.node].users--;
                continue;
            }
            if (branch.parent != NONE) branch.parent = moved[branch.parent];
            tree[moved[b] = kept++] = branch;
        }
        tree.resize(kept);
        for (int t = first_terminal[net]; t < first_terminal[net + 1]; t++)
            if (now.branch_of[t] != NONE) now.branch_of[t] = moved[now.branch_of[t]];
    }

    // With the load that each branch puts on the one before it.
    void time(int net) {
        std::vector<Branch> &tree = now.trees[net];
        std::vector<float> load_pf(tree.size());
        for (const Branch &b : tree)
            if (b.parent != NONE) load_pf[b.parent] += g.switches[b.by].load_pf;
        for (size_t n = 0; n < tree.size(); n++)
            if (Branch &b = tree[n]; b.parent != NONE)
                b.ns = tree[b.parent].ns + Graph::delay_ns(g.switches[b.by], nodes[b.node].metal, load_pf[n]);
        for (int t = first_terminal[net]; t < first_terminal[net + 1]; t++)
            delays_ns[t] = tree[now.branch_of[t]].ns + pins[now.pin_of[t]].ns;
    }

    // A*. `urgency`, from 0 to below 1, weighs delay against the `toll` for a node in use.
    bool connect(int terminal, float urgency, float toll) {
        return search(terminal, urgency, toll, STRAYING) || search(terminal, urgency, toll, INT16_MAX);
    }

  private:
    bool search(int terminal, float urgency, float toll, int straying) {
        std::vector<Branch> &tree = now.trees[terminals[terminal].net];
        const Box &goal = g.boxes[terminals[terminal].box];
        const float weight = 1 + HASTE * (1 - urgency);
        struct Entry {
            float total, cost;
            int node;
            bool operator<(const Entry &other) const {
                return total != other.total ? total > other.total : node > other.node;
            }
        };
        std::priority_queue<Entry> queue;
        auto pin_at = [&](int node) {
            for (int p = first_pin[terminal]; p < first_pin[terminal + 1]; p++)
                if (pins[p].node == node) return p;
            return NONE;
        };
        visit++;
        int reach = INT16_MAX;
        for (size_t b = 0; b < tree.size(); b++) {
            Node &n = nodes[tree[b].node];
            n.visit = visit, n.cost = -INFINITY, n.place = NONE, n.by = b;
            auto [dx, dy] = gap(n, goal);
            if (n.left <= n.right) reach = std::min(reach, dx + dy + straying);
        }
        for (const Branch &b : tree) {
            auto [dx, dy] = gap(nodes[b.node], goal);
            if (nodes[b.node].left > nodes[b.node].right || (dx + dy > reach && urgency < 0.1f)) continue;
            queue.push({urgency * b.ns + weight * way_ns(dx, dy), urgency * b.ns, b.node});
            if (b.parent == NONE && urgency >= 0.1f) reach = std::max(reach, dx + dy + straying);
        }
        for (; !queue.empty(); work++) {
            Entry entry = queue.top();
            queue.pop();
            if (nodes[entry.node].place != NONE && entry.cost > nodes[entry.node].cost) continue;
            if (int pin = pin_at(entry.node); pin != NONE) return graft(terminal, pin), true;
            for (int e = g.first_exit[entry.node]; e < g.first_exit[entry.node + 1]; e++) {
                int place = g.exits[e];
                const int32_t *box = &g.node_at[place - place % g.wires];
                bool at_goal = &g.box_of(place) == &goal;
                for (auto [s, end] = g.switches_of(place); s < end; s++) {
                    int node = box[g.switches[s].to];
                    Node &n = nodes[node];
                    int pin = at_goal ? pin_at(node) : NONE;
                    if (n.blocked || (pin == NONE && n.left > n.right)) continue;
                    auto [dx, dy] = pin == NONE ? gap(n, goal) : std::pair(0, 0);
                    float cost = entry.cost + Graph::delay_ns(g.switches[s], n.metal, USUAL_LOAD_PF);
                    cost += (1 - urgency) * (n.history + n.users * toll * (1 + 4 * n.history));
                    // The last switch is counted for every node alike, so a pin takes it off again.
                    if (pin != NONE) cost += urgency * pins[pin].ns - g.switches[s].ns;
                    if (dx + dy > reach || (n.visit == visit && cost >= n.cost)) continue;
                    n.visit = visit, n.cost = cost, n.place = place, n.by = s;
                    queue.push({cost + weight * way_ns(dx, dy), cost, node});
                }
            }
        }
        return false;
    }

    void graft(int terminal, int pin) {
        std::vector<Branch> &tree = now.trees[terminals[terminal].net];
        std::vector<int> way;
        int node = pins[pin].node;
        for (; nodes[node].place != NONE; node = g.node_at[nodes[node].place]) way.push_back(node);
        int parent = nodes[node].by;
        for (auto each = way.rbegin(); each != way.rend(); each++, parent = tree.size() - 1) {
            Node &n = nodes[*each];
            float ns = tree[parent].ns + Graph::delay_ns(g.switches[n.by], n.metal, USUAL_LOAD_PF);
            tree.push_back({*each, parent, n.place, n.by, ns}), n.users++;
        }
        now.branch_of[terminal] = parent, now.pin_of[terminal] = pin;
    }
};
