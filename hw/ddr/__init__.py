"""Weights that stream from DDR: their code, their decoder and the read master.

May import: hw, hw.parts, hw.shell, quant.
"""
