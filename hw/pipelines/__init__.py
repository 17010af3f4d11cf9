"""Layers whose arithmetic runs freely into a FIFO: sums, products, tables and reductions.

May import: hw, hw.parts, hw.arithmetic, quant.
"""
