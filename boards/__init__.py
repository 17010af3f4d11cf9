"""Where it runs: board files, the Vivado script, the PYNQ driver and the notebook.

May import: boards.driver.
"""
