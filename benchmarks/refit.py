"""Refit shipped models to two virtual benches, and evaluate them on Set11.

    python benchmarks/refit.py TRAINING_IMAGES SET11 [--minutes N] [--only lab|dim]

On `lab`, the fit is given only a calibration estimated from the bench's exposures, and `fast-10`
must come within 1.2 dB of its PSNR with ideal measurements. On `dim`, `dmd-10` must exceed
`fast-10`. The exit status is non-zero if either check fails.
"""

import argparse
import sys

import fewpix
from fewpix.optics.response_calibration import calibrate_bench

MAX_LOSS_DB = 1.2


def check_lab_refit(data: str, set11: str, minutes: float) -> bool:
    """Refit `fast-10` to a calibration of `lab`; return whether it loses at most MAX_LOSS_DB."""
    model = fewpix.load("fast-10")
    calibration = calibrate_bench("lab", model.sensing, (256, 256))
    fit = fewpix.fit(data, model=model, calibration=calibration, minutes=minutes)
    ideal, uncalibrated = (fewpix.evaluate(model, set11, bench=name).psnr for name in (None, "lab"))
    calibrated = fewpix.evaluate(model, set11, bench="lab", calibrate=True).psnr
    refitted = fewpix.evaluate(fit.model, set11, bench="lab", calibrate=True).psnr
    print(
        f"fast-10 on lab: ideal {ideal:.2f} dB, uncalibrated {uncalibrated:.2f}, "
        f"calibrated {calibrated:.2f}, refitted {refitted:.2f} ({fit.steps} steps)"
    )
    return refitted >= ideal - MAX_LOSS_DB


def check_dim_refit(data: str, set11: str, minutes: float) -> bool:
    """Refit `fast-10` and `dmd-10` to `dim`; return whether `dmd-10` has the higher PSNR."""
    refitted = {}
    for name in ("fast-10", "dmd-10"):
        fit = fewpix.fit(data, model=name, bench="dim", minutes=minutes)
        ideal, uncalibrated = (fewpix.evaluate(name, set11, bench=b).psnr for b in (None, "dim"))
        refitted[name] = fewpix.evaluate(fit.model, set11, bench="dim").psnr
        print(
            f"{name} on dim: ideal {ideal:.2f} dB, uncalibrated {uncalibrated:.2f}, "
            f"refitted {refitted[name]:.2f} ({fit.steps} steps)"
        )
    return refitted["dmd-10"] > refitted["fast-10"]


def main() -> None:
    """Run the selected checks, and exit with an error if any fails."""
    checks = {"lab": check_lab_refit, "dim": check_dim_refit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory of the training images")
    parser.add_argument("set11", help="the directory of the test images")
    parser.add_argument("--minutes", type=float, default=2, help="the duration of each fit")
    parser.add_argument("--only", choices=checks, help="run only this bench")
    options = parser.parse_args()
    names = [options.only] if options.only else list(checks)
    failed = [n for n in names if not checks[n](options.data, options.set11, options.minutes)]
    sys.exit(f"PSNR below the threshold on {' and '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
