"""A model's files as bytes: folders, archives, tensor files, and the limits on them.

May import: quant.
"""
