// What is to be placed, and where it can go. problem.py writes what this reads.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <numeric>
#include <tuple>
#include <vector>

// A slice has four lanes, each with a LUT site. Slots 4 to 7 are for the flip-flop that a lane can
// take through its bypass pin. A DSP and half a block RAM have one slot.
enum Resource { SLICE, DSP, RAM, RESOURCES };
constexpr int LANES = 4, SLOTS = 8, NONE = -1;

// Distances are in rows of the part. A column is wider than a row is high; x allows for that.
struct Point {
    float x, y;
    float operator[](int axis) const { return axis ? y : x; }
    float &operator[](int axis) { return axis ? y : x; }
};

inline float distance(Point a, Point b) { return std::abs(a.x - b.x) + std::abs(a.y - b.y); }

struct Site {
    Point at;
    int resource, column;
    bool memory;  // A slice whose LUTs can be RAM, or the lower half of a block RAM.
};

// Sites `first` to `last`, upwards, which carry chains and cascades can cross.
struct Column {
    int first, last;
};

// The cells that share one slot.
struct Unit {
    int piece, height, slot;  // The site's height within the piece. With no piece, it is fixed.
    int control;              // Flip-flops share a slice only if this is the same, or NONE.
    int pins;                 // Inputs that need a wire.
    bool open;                // Whether its lane can take one more flip-flop.
    Point at;
};

// Units that move together. A loose piece is one unit, which may take any lane.
struct Piece {
    int resource, height;
    bool memory, loose;
    std::vector<int> units;
};

struct Cell {
    int unit;
    float launch_ns;
};

struct Connection {
    int driver, sink;
    bool through;  // To the sink's outputs; otherwise the path ends there.
    float cell_ns;
};

struct Net {
    int first, end;  // Its connections.
};

struct Problem {
    uint64_t seed;
    std::vector<Site> sites;
    std::vector<Column> columns;
    std::vector<Unit> units;
    std::vector<Piece> pieces;
    std::vector<Cell> cells;
    std::vector<Connection> connections;
    std::vector<Net> nets;

    explicit Problem(std::istream &in) {
        auto count = [&] {
            int n = 0;
            in >> n;
            return n;
        };
        in >> seed;
        for (int c = 0, n = count(); c < n; c++) {
            int first = sites.size(), resource = count();
            for (int rest = count(); rest--;) {
                Site site{{}, resource, c, false};
                in >> site.at.x >> site.at.y >> site.memory;
                sites.push_back(site);
            }
            columns.push_back({first, int(sites.size()) - 1});
        }
        pieces.resize(count());
        for (Piece &p : pieces) in >> p.resource >> p.height >> p.memory >> p.loose;
        units.resize(count());
        for (Unit &u : units) {
            in >> u.piece >> u.height >> u.slot >> u.control >> u.pins >> u.open >> u.at.x >> u.at.y;
            if (u.piece != NONE) pieces[u.piece].units.push_back(&u - units.data());
        }
        cells.resize(count());
        for (Cell &c : cells) in >> c.unit >> c.launch_ns;
        nets.resize(count());
        for (Net &net : nets) {
            net.first = connections.size();
            for (int driver = count(), rest = count(); rest--;) {
                Connection c{driver, 0, false, 0};
                in >> c.sink >> c.through >> c.cell_ns;
                connections.push_back(c);
            }
            net.end = connections.size();
        }
    }

    int driver_unit(int connection) const { return cells[connections[connection].driver].unit; }
    int sink_unit(int connection) const { return cells[connections[connection].sink].unit; }
};

// The same numbers on every machine, which the standard distributions do not promise.
struct Random {
    uint64_t state;
    uint32_t next() {
        state = state * 6364136223846793005ULL + 1442695040888963407ULL;
        return state >> 32;
    }
    int below(int n) { return uint64_t(next()) * n >> 32; }
    float share() { return (next() >> 8) * 0x1p-24f; }
    float within(float reach) { return (2 * share() - 1) * reach; }
};
