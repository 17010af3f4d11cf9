"""Runs a design's own files: Verilog in Verilator and cocotb, and HLS projects in C.

May import: sim, sim.checking, hw, quant, boards.
"""
