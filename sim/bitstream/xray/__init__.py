"""The part as Project X-Ray's database describes it: its bits, its wires and its delays.

May import: quant.
"""
