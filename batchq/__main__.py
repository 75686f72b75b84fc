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

    cli.main()


# CPython keeps frames in chunks of 16 KiB, and maps and unmaps one for every call that crosses a chunk's end. Deep
# imports and tracing can do so 20,000 times. A frame of just over 256 KiB gets a chunk of 512, with room for the rest.
main.__code__ = main.__code__.replace(co_stacksize=2**15)

if __name__ == "__main__":
    main()
