"""What reads and writes DDR: the masters for frames, results and weights, and the weights' code.

May import: hw, hw.parts, quant.
"""
