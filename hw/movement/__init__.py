"""Layers that move codes and change none.

May import: hw, hw.parts, quant.
"""
