"""One function for each user task. The window, the commands and the Python API all call these."""
