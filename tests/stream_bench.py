"""Drives a component's ready/valid streams in Amaranth's simulator."""

import random

from amaranth import ClockDomain, Module, Value
from amaranth.sim import Simulator


def simulate(component, bench):
    m = Module()
    m.domains.sync = ClockDomain()
    m.submodules.dut = component
    simulator = Simulator(m)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()


def pump(component, beats, count, port="i", *, stalls=(0.0, 0.0), seed=0):
    """Feeds `beats` to `port`, and returns the first `count` of `o` as (cycle, payload)."""
    rng = random.Random(seed)
    seen, inlet = [], getattr(component, port)
    taken, given = Value.cast(inlet.payload), Value.cast(component.o.payload)

    async def bench(ctx):
        sent, offered = 0, False
        for cycle in range(100 + 40 * (len(beats) + count)):
            offered = offered or (sent < len(beats) and rng.random() >= stalls[0])
            noise = rng.getrandbits(len(taken))
            ctx.set(inlet.valid, offered)
            ctx.set(taken, beats[sent] if offered else noise)
            ctx.set(component.o.ready, rng.random() >= stalls[1])
            if ctx.get(component.o.valid) and ctx.get(component.o.ready):
                seen.append((cycle, ctx.get(given)))
            if offered and ctx.get(inlet.ready):
                sent, offered = sent + 1, False
            if len(seen) == count:
                return
            await ctx.tick()
        raise AssertionError(f"stalled after {len(seen)} of {count} beats")

    simulate(component, bench)
    return seen
