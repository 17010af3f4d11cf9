"""Does the circuit agree: Verilator, cocotb, Yosys and the emulated board.

May import: quant.
"""
