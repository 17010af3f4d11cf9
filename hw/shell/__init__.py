"""What stands between the layers and the processor: registers, control and the ports.

May import: hw, hw.parts, hw.movement, quant.
"""
