"""The shared engine's compute unit: from words of codes and parameters to words of codes.

May import: hw, hw.parts, hw.arithmetic, hw.shared, quant.
"""
