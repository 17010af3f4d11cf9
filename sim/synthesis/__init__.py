"""Counts and times a design with Yosys and nextpnr.

May import: sim, hw, quant, boards.
"""
