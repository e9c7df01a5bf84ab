"""Measure the PSNR of tiles, multiplexed tiles and whole-image Hadamard patterns under read noise.

    python benchmarks/multiplexing.py DIRECTORY [--size 64] [--ratio 0.1] [--image-count N]

Each image in DIRECTORY is converted to grey, cropped centrally and averaged to a square. It is then
measured on a virtual bench that is ideal except for `read_noise`, with about as many exposures in
every column. The adaptive and the whole-image decoder are told the noise.
"""

import argparse
from pathlib import Path

import fewpix
from fewpix.io.images import find_images
from fewpix.workflows.compare_ranking import Trial

READ_NOISES = (0, 2, 8)
# Each column's title, by its trial's name, its sampling and whether it is multiplexed.
COLUMNS = {
    ("dmd-10", "fixed", False): "`dmd-10`",
    ("dmd-10", "fixed", True): "Multiplexed",
    ("hadamard-best", "uniform", False): "`hadamard-best --uniform`",
    ("hadamard-best", "uniform", True): "Multiplexed",
    ("hadamard-best", "adaptive", False): "`hadamard-best`",
    ("hadamard-best", "adaptive", True): "Multiplexed",
    ("hadamard", "basis", False): "`--basis hadamard`",
}


def select_columns(trials: tuple[Trial, ...]) -> list[Trial]:
    """Return the trial of each of `COLUMNS`."""
    by_key = {(trial.name, trial.sampling, trial.multiplex > 1): trial for trial in trials}
    return [by_key[key] for key in COLUMNS]


def build_table(
    directory: Path, side_length: int = 64, ratio: float = 0.1, image_count: int | None = None
) -> str:
    """Return the mean PSNRs in dB as a Markdown table."""
    rows = [["`read_noise`", *COLUMNS.values()], ["---", *["--:"] * len(COLUMNS)]]
    for read_noise in READ_NOISES:
        comparison = fewpix.compare(
            (side_length, side_length),
            directory,
            bench=fewpix.Bench(read_noise=read_noise),
            models=["dmd-10", "hadamard-best"],
            bases=["hadamard"],
            ratios=[ratio],
            image_count=image_count or len(find_images(directory)),
        )
        trials = select_columns(comparison.trials)
        rows.append([str(read_noise), *(f"{trial.psnr:.2f}" for trial in trials)])
    rows.append(["Exposures", *(str(trial.exposures) for trial in trials)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--size", type=int, default=64, help="the side length, a power of two")
    parser.add_argument("--ratio", type=float, default=0.1, help="of all columns except dmd-10")
    parser.add_argument("--image-count", type=int, help="by default all images")
    print(build_table(*vars(parser.parse_args()).values()))


if __name__ == "__main__":
    main()
