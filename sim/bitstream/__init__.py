"""Makes a Zynq-7000 bitstream with Yosys, nextpnr and Project X-Ray, times it and reads it back.

May import: sim, sim.bitstream.signoff, sim.bitstream.xray, quant.
"""
