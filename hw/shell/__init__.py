"""What stands between the layers and the processor: ports, registers, and the shell around them.

May import: hw, hw.ddr, hw.parts, hw.movement, quant.
"""
