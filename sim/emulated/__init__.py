"""A simulated board for the real `pynq`. These modules run in its environment, on Python 3.10.

May import: sim, sim.rtl, hw, quant, boards.
"""

SETTINGS_VARIABLE = "NNEF_FPGA_SIMULATED_BOARD"
