"""From the arguments of `sweep` to blocks of finished runs. Start reading at `sweep.py`."""
