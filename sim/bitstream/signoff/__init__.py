"""Whether a routed design may be delivered: its timing, and its bits read back.

May import: sim.bitstream.xray, quant.
"""
