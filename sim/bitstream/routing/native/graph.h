// The wires and switches of the part's switch boxes. problem.py writes what this reads.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <vector>

constexpr int NONE = -1;

// A table in a file: the number of its rows, and then the rows as they lie in memory.
template <class Row> std::vector<Row> read_rows(std::istream &in) {
    int32_t count = 0;
    in.read(reinterpret_cast<char *>(&count), sizeof count);
    std::vector<Row> rows(count);
    in.read(reinterpret_cast<char *>(rows.data()), count * sizeof(Row));
    return rows;
}

// For rows in the order of their keys, where those of each key start.
template <class Row, class Key> std::vector<int> starts(const std::vector<Row> &rows, int keys, Key key) {
    std::vector<int> first(keys + 1);
    for (const Row &row : rows) first[key(row) + 1]++;
    for (int k = 0; k < keys; k++) first[k + 1] += first[k];
    return first;
}

struct Box {
    int32_t x, y, kind;
};

// All boxes of a kind have the same switches, between wires that they number alike.
struct Switch {
    int32_t kind, from, to;
    float ns, drive_kohm, load_pf;
};

struct Metal {
    float kohm, pf;
};

// A place is a wire in a box. A node is a stretch of metal, with a place in each box that it meets.
struct Graph {
    std::vector<Box> boxes;
    std::vector<int32_t> node_at;
    std::vector<Switch> switches;
    std::vector<Metal> metal;
    int wires;  // In a box.

    explicit Graph(std::istream &in)
        : boxes(read_rows<Box>(in)), node_at(read_rows<int32_t>(in)), switches(read_rows<Switch>(in)),
          metal(read_rows<Metal>(in)), wires(node_at.size() / boxes.size()) {
        first_switch = starts(switches, (switches.back().kind + 1) * wires,
                              [&](const Switch &s) { return s.kind * wires + s.from; });
        for (int place = 0; place < int(node_at.size()); place++)
            if (node_at[place] != NONE && switches_of(place).first != switches_of(place).second)
                exits.push_back(place);
        std::stable_sort(exits.begin(), exits.end(), [&](int a, int b) { return node_at[a] < node_at[b]; });
        first_exit = starts(exits, metal.size(), [&](int place) { return node_at[place]; });
    }

    std::vector<int> exits, first_exit;  // Each node's places that a switch reads.

    const Box &box_of(int place) const { return boxes[place / wires]; }

    std::pair<int, int> switches_of(int place) const {
        int wire = box_of(place).kind * wires + place % wires;
        return {first_switch[wire], first_switch[wire + 1]};
    }

    // Elmore's delay through a switch and along the node that it drives.
    static float delay_ns(const Switch &s, Metal m, float load_pf) {
        return s.ns + s.drive_kohm * (m.pf + load_pf) + m.kohm * (m.pf / 2 + load_pf);
    }

  private:
    std::vector<int> first_switch;
};
