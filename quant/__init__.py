"""What numbers must come out: graphs, formats, lowering to integers, the reference.

May import: quant.real.
"""
