"""Program the board and run the self-test: `python -m fewpix.board [DIRECTORY]`."""

import argparse
import sys

from fewpix.board.decoder import Decoder
from fewpix.board.self_test import run_self_test
from fewpix.core.errors import FewpixError

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m fewpix.board", description=__doc__)
    parser.add_argument("directory", nargs="?", default=".", help="the output of `fewpix synth`")
    parser.add_argument("--timeout", type=float, help="the timeout for one frame, in seconds")
    options = parser.parse_args()
    try:
        with Decoder(options.directory, timeout=options.timeout) as decoder:
            for line in run_self_test(decoder):
                print(f"ok  {line}", flush=True)
    except (FewpixError, OSError) as error:
        sys.exit(f"fewpix: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print("The self-test passed.")
