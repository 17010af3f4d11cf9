// Which unit lies in which slot, what is allowed there, and a first placement that is legal.
#pragma once

#include "problem.h"

// All that a site holds. It can move to another site as a whole.
struct Contents {
    std::array<int, SLOTS> slots{NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE};
    bool taken = false;   // By a piece that is not loose.
    bool joined = false;  // That piece goes on in the site above.
    bool memory = false;
};

struct Occupancy {
    Problem &p;
    std::vector<Contents> contents;
    std::vector<int> site_of, slot_of;

    explicit Occupancy(Problem &problem)
        : p(problem), contents(p.sites.size()), site_of(p.units.size(), NONE), slot_of(site_of) {}

    bool is_legal(const Contents &c) const {
        int control = NONE;
        for (int slot = 0; slot < SLOTS; slot++) {
            if (c.slots[slot] == NONE) continue;
            int own = p.units[c.slots[slot]].control;
            if (own != NONE && control != NONE && own != control) return false;
            control = std::max(control, own);
            int lane = slot < LANES ? NONE : c.slots[slot - LANES];
            if (lane != NONE && !p.units[lane].open) return false;
        }
        return true;
    }

    void put(int unit, int site, int slot) {
        contents[site].slots[slot] = unit;
        site_of[unit] = site, slot_of[unit] = slot, p.units[unit].at = p.sites[site].at;
    }

    // Gives each piece the nearest place that is free, the hardest first. False if one has none.
    bool legalize() {
        std::vector<int> order(p.pieces.size());
        std::iota(order.begin(), order.end(), 0);
        auto rank = [&](int i) {
            const Piece &piece = p.pieces[i];
            const Unit &unit = p.units[piece.units[0]];
            return std::tuple(piece.loose, !piece.memory, -piece.height, unit.slot >= LANES,
                              unit.control == NONE, unit.control);
        };
        std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return rank(a) < rank(b); });
        std::vector<int> cascades;
        for (int i : order)
            if (p.pieces[i].resource == DSP)
                cascades.push_back(i);
            else if (!settle(p.pieces[i]))
                return false;
        return stack(cascades);
    }

  private:
    // Cascades may need every DSP, so no gap may be wasted: each takes the nearest column with
    // room, and then each column is filled in the order of its pieces' heights on the part.
    bool stack(const std::vector<int> &cascades) {
        auto at = [&](int i) { return p.units[p.pieces[i].units[0]].at; };
        std::vector<std::vector<int>> members(p.columns.size());
        std::vector<int> room;
        for (const Column &c : p.columns) room.push_back(c.last - c.first + 1);
        for (int i : cascades) {
            int best = NONE;
            float least = INFINITY;
            for (const Site &s : p.sites)
                if (s.resource == DSP && room[s.column] >= p.pieces[i].height && distance(s.at, at(i)) < least)
                    best = s.column, least = distance(s.at, at(i));
            if (best == NONE) return false;
            members[best].push_back(i), room[best] -= p.pieces[i].height;
        }
        for (size_t c = 0; c < members.size(); c++) {
            std::stable_sort(members[c].begin(), members[c].end(),
                             [&](int a, int b) { return at(a).y < at(b).y; });
            int site = p.columns[c].first;
            for (int i : members[c]) {
                int height = p.pieces[i].height;
                for (; room[c] && p.sites[site + height / 2].at.y < at(i).y; room[c]--) site++;
                occupy(p.pieces[i], site, NONE);
                site += height;
            }
        }
        return true;
    }

    // The slot that a loose piece can have, or 0 if another fits from `site` upwards; else NONE.
    int fit(const Piece &piece, int site) const {
        if (piece.memory && !p.sites[site].memory) return NONE;
        if (piece.loose) {
            int unit = piece.units[0], first = p.units[unit].slot;
            for (int slot = first; slot < first + LANES; slot++) {
                if (contents[site].slots[slot] != NONE) continue;
                Contents tried = contents[site];
                tried.slots[slot] = unit;
                if (is_legal(tried)) return slot;
            }
            return NONE;
        }
        if (site + piece.height - 1 > p.columns[p.sites[site].column].last) return NONE;
        for (int n = 0; n < piece.height; n++)
            if (contents[site + n].taken) return NONE;
        return 0;
    }

    bool settle(const Piece &piece) {
        Point wanted = p.units[piece.units[0]].at;
        int best = NONE;
        for (float reach = 3; best == NONE && reach < 2000; reach *= 2) {
            float least = reach;
            for (const Column &c : p.columns) {
                const Site &foot = p.sites[c.first];
                if (foot.resource != piece.resource || std::abs(foot.at.x - wanted.x) > least) continue;
                for (int site = c.first; site + piece.height - 1 <= c.last; site++) {
                    float gap = distance(p.sites[site + piece.height / 2].at, wanted);
                    if (gap < least && fit(piece, site) != NONE) best = site, least = gap;
                }
            }
        }
        if (best != NONE) occupy(piece, best, fit(piece, best));
        return best != NONE;
    }

    void occupy(const Piece &piece, int site, int slot) {
        for (int u : piece.units) put(u, site + p.units[u].height, piece.loose ? slot : p.units[u].slot);
        if (piece.loose) return;
        for (int n = 0; n < piece.height; n++)
            contents[site + n].taken = true, contents[site + n].joined = n + 1 < piece.height;
        contents[site].memory = piece.memory;
    }
};
