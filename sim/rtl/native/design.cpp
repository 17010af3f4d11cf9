#include "design.h"

#include <map>

#include "Vtop.h"
#include "verilated_syms.h"
#ifdef WAVES
#include "verilated_vcd_c.h"
#endif

namespace {

struct VerilatedDesign final : Design {
    VerilatedContext context;
    std::unique_ptr<Vtop> top;
    std::map<std::string, Signal> ports;
#ifdef WAVES
    VerilatedVcdC waves;
    uint64_t time = 0;
#endif

    explicit VerilatedDesign(int seed) {
        context.threads(1);
        context.randReset(2);
        context.randSeed(seed);
        top = std::make_unique<Vtop>(&context, "");
#define OUT(name) ports[#name] = {&top->name, sizeof top->name};
#define IN(name) OUT(name) std::memset(&top->name, 0, sizeof top->name);
#include "ports.inc"
#undef IN
#undef OUT
#ifdef WAVES
        context.traceEverOn(true);
        top->trace(&waves, 99);
        waves.open("dump.vcd");
#endif
    }

    ~VerilatedDesign() override { Verilated::threadContextp(&context); }

    void eval() override {
        top->eval();
#ifdef WAVES
        waves.dump(time += 5);
#endif
    }

    Signal port(const std::string& name) override { return ports[name]; }

    Signal inner(const std::string& instance, const std::string& name) override {
        const VerilatedScope* scope = context.scopeFind(("nnef_accelerator." + instance).c_str());
        const VerilatedVar* variable = scope ? scope->varFind(name.c_str()) : nullptr;
        return variable ? Signal{variable->datap(), variable->entSize()} : Signal{};
    }
};

}  // namespace

std::unique_ptr<Design> make_design(int seed) { return std::make_unique<VerilatedDesign>(seed); }
