"""Routes the signals between slices again, by sign-off's delays.

nextpnr's router times neither DSPs nor a LUT's pins, and often hangs a critical input at the end of
a long chain. Its clock, its constants and its ways within the sites stay.

May import: sim, sim.bitstream, sim.bitstream.signoff, sim.bitstream.xray, quant.
"""
