// Usage: placer PROBLEM PLACES. Writes each unit's site and slot. Exit status 3: there is no room.
#include <cstdio>
#include <fstream>

#include "annealing.h"
#include "spreading.h"

int main(int, char **arguments) {
    std::ifstream in(arguments[1]);
    Problem problem(in);
    Random random{problem.seed};
    Timing timing(problem);
    Spreading(problem, timing).run(random);
    Occupancy occupancy(problem);
    if (!occupancy.legalize()) return 3;
    Annealing annealing(problem, occupancy, timing, random);
    annealing.run([&](int round, int rounds) {
        if (round % 10) return;
        std::printf("%d%%, with %.0f rows of wire and a slowest path of about %.1f ns\n",
                    100 * round / rounds, annealing.wire_length, timing.slowest_ns);
        std::fflush(stdout);
    });
    std::ofstream out(arguments[2]);
    for (size_t unit = 0; unit < problem.units.size(); unit++)
        out << occupancy.site_of[unit] << ' ' << occupancy.slot_of[unit] << '\n';
    return !out.flush();
}
