"""What the shared engine and its compiler agree on: its size, its program, and what that means.

May import: hw, quant.
"""
