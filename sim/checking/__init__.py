"""What each stream must carry, and where the hardware first departs from it.

May import: hw, quant, boards.
"""
