"""One module a command: the typed function that the command line calls.

May import: flow, flow.files, flow.inputs, flow.nnef, flow.readers, flow.runtimes, flow.planner,
flow.backends, flow.folder, flow.report, sim, hw, quant, boards.
"""
