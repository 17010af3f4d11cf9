"""Stream plumbing and memories that every block is made of.

May import: hw, quant.
"""
