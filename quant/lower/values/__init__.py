"""A tensor as an exact function of streams, and the layers that round or reorder it.

May import: quant.
"""
