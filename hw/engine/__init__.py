"""The engine of convolutions, dense layers and pools, with its line buffer.

May import: hw, hw.parts, hw.arithmetic, hw.ddr, quant.
"""
