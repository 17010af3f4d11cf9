"""Places the cells that nextpnr has packed, for nextpnr to route.

nextpnr's own placers leave DSPs and block RAMs far from their logic, do not time their pins, and
spend two more LUTs on many bits of a carry chain. `lanes` groups the cells, `problem` describes
them and the `sites` to the program in `native/`, and `placer` runs it.

May import: sim, sim.bitstream, sim.bitstream.signoff, sim.bitstream.xray, quant.
"""
