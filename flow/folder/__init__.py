"""A build folder: the files that go into it, and how later commands open it.

May import: flow, flow.files, flow.nnef, sim, hw, quant, boards.
"""
