"""From a design to Verilog: the top level's wiring, and the files of `rtl/`.

May import: hw, hw.parts, hw.ddr, hw.shell, quant.
"""
