"""The command `demo`, which measures and reconstructs a photograph and a colour clip."""

from pathlib import Path

import click

import fewpix
from fewpix.cli import options
from fewpix.cli.output import format_throughput
from fewpix.core.errors import FewpixError


@click.command("demo")
@options.model
@options.target
@options.board
@options.build_output_option(
    "IMAGE.png", "The original, reconstruction and error.", default="fewpix-demo.png"
)
@click.option("--clip", metavar="CLIP.gif", help="The video to write.  [default: IMAGE-clip.gif]")
def run_demo(model: str, on: str, board: str | None, output: str, clip: str | None) -> None:
    """Measure and decode a photograph and a colour clip, and save each beside its original.

    An adaptive scan on the CPU also writes IMAGE-adaptive.png and IMAGE-rounds.gif.
    """
    from fewpix.compiler.boards import DEFAULT_BOARD, load_board
    from fewpix.io.images import check_image_name
    from fewpix.io.video import get_video_format
    from fewpix.workflows.demo import (
        FRAME_COUNT,
        write_demo_clip,
        write_demo_image,
        write_demo_scan,
    )

    default_clip, scan_image, scan_clip = (
        str(Path(output).parent / f"{Path(output).stem}-{suffix}")
        for suffix in ("clip.gif", "adaptive.png", "rounds.gif")
    )
    clip = clip or default_clip
    paths = output, clip, scan_image, scan_clip
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise FewpixError(f"--output, --clip, {scan_image} and {scan_clip} must be different files")
    for path in paths:
        options.check_distinct_output(path, model, board)
    check_image_name(output)
    get_video_format(clip)
    loaded_model, clock_mhz = fewpix.load(model), load_board(board).clock_mhz

    result, psnr = write_demo_image(loaded_model, on, board or DEFAULT_BOARD, output)
    capture, pixel_count = result.capture, result.image.size
    count = capture.measurement_count
    click.echo(f"{count} measurements for {pixel_count} pixels ({capture.rate:.1%})")
    click.echo(f"PSNR {psnr:.2f} dB, by {loaded_model.name} on {on}")
    if result.cycles:
        click.echo(format_throughput(result.cycles, pixel_count, clock_mhz))
    click.echo(f"Saved {output}")
    ratio, psnr = write_demo_clip(loaded_model, on, board or DEFAULT_BOARD, clip)
    click.echo(
        f"{FRAME_COUNT} colour frames at a sampling ratio of {ratio:.1%}: {psnr:.2f} dB on {on}"
    )
    click.echo(f"Saved {clip}")
    scanner = loaded_model if loaded_model.is_adaptive else fewpix.load("adaptive-fast")
    ratio, psnr, uniform_psnr = write_demo_scan(scanner, scan_image, scan_clip)
    click.echo(
        f"{scanner.name} at {ratio:.1%} on fixed: "
        f"{psnr:.2f} dB adaptive, {uniform_psnr:.2f} dB uniform"
    )
    click.echo(f"Saved {scan_image} and {scan_clip}")
