"""The process of the `batchq` command."""

import atexit
import gc

from batchq.sweeps.signals import exit_quietly_on_ctrl_c


def main() -> None:
    exit_quietly_on_ctrl_c()
    # Imports and tracing make many objects that last. Searching them for garbage would slow a small sweep.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    from batchq import cli  # only now, since Ctrl-C may come during any import
    from batchq.cli.dask import hide_dask

    hide_dask()
    cli.main()


if __name__ == "__main__":
    main()
