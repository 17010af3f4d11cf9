"""Multipliers, adder trees, dividers and requantizers.

May import: hw, hw.parts, quant.
"""
