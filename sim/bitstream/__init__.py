"""Makes a bitstream: with Vivado, or for a Zynq-7000 with Yosys, nextpnr and Project X-Ray.

May import: hw, sim, sim.bitstream.placement, sim.bitstream.routing,
sim.bitstream.signoff, sim.bitstream.xray, quant, boards.
"""
