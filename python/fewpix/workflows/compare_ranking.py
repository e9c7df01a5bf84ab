"""The results of a comparison, and the rule that recommends one of them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from fewpix.optics.bench import Bench
from fewpix.sensing.operator import Size
from fewpix.workflows.compare_simulation import Candidate, Outcome

# A simpler candidate is preferred if its PSNR is within this many dB of the highest.
_PSNR_TOLERANCE = 0.1
# Times within this factor are equal, as the ratios of different models are only nominally equal.
_TIME_TOLERANCE = 1.1


@dataclass(frozen=True)
class Trial:
    """The simulated result of one way to measure a scene.

    Attributes:
        name: The model or the basis.
        sampling: "fixed", "uniform" or "adaptive" for a model, or "basis".
        rate: The actual sampling ratio.
        multiplex: The largest number of multiplexed tiles in a frame, or 1.
        psnr: The mean PSNR in dB.
        exposures: The number of exposures of one image.
        rounds: The number of rounds, between which the SLM loads new patterns.
        seconds: The time for one image: its exposures and `feedback_seconds`.
        feedback_seconds: The computation between the rounds, on this machine.
        command: The command that writes the patterns, or the first round of them.
    """

    name: str
    sampling: str
    rate: float
    multiplex: int
    psnr: float
    exposures: int
    rounds: int
    seconds: float
    feedback_seconds: float
    command: str

    def __str__(self) -> str:
        name = f"whole-image {self.name}" if self.sampling == "basis" else self.name
        sampling = f", {self.sampling}," if self.sampling in ("uniform", "adaptive") else ""
        multiplexing = f" with {self.multiplex} tiles multiplexed" if self.multiplex > 1 else ""
        return f"{name}{sampling} at {self.rate:.1%}{multiplexing}"

    @classmethod
    def from_outcome(
        cls, candidate: Candidate, outcome: Outcome, size: Size, bench: Bench
    ) -> Trial:
        """Return the trial of `candidate` for images of `size` on `bench`."""
        return cls(
            name=candidate.name,
            sampling=candidate.sampling,
            rate=outcome.rate,
            multiplex=outcome.group_size,
            psnr=outcome.psnr,
            exposures=outcome.exposures,
            rounds=outcome.rounds,
            seconds=outcome.exposures / bench.speed + outcome.feedback_seconds,
            feedback_seconds=outcome.feedback_seconds,
            command=candidate.format_command(size, bench.detector, bench.speed),
        )


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        trials: The candidates that the bench can measure, by ratio and then from the highest PSNR.
        skipped: The reason for omitting each of the other candidates.
        size: The image's (height, width).
        bench: The bench that was simulated.
        image_count: The number of images in each mean.
        max_seconds: The limit of the time for one image, or None.
        target_psnr: The required PSNR in dB, or None.
    """

    trials: tuple[Trial, ...]
    skipped: Mapping[str, str]
    size: Size
    bench: Bench
    image_count: int
    max_seconds: float | None = None
    target_psnr: float | None = None

    @property
    def recommended(self) -> Trial:
        """The fastest trial that reaches `target_psnr`, or else that with the highest PSNR.

        It is within `max_seconds` if any trial is, and otherwise it is the fastest. Among nearly
        equal trials, one without feedback or multiplexing is preferred.
        """
        trials = [trial for trial in self.trials if self._is_in_time(trial)]
        sufficient = [x for x in trials if self.target_psnr and x.psnr >= self.target_psnr]
        if sufficient or not trials:
            trials = sufficient or list(self.trials)
            limit = _TIME_TOLERANCE * min(trial.seconds for trial in trials)
            trials = [trial for trial in trials if trial.seconds <= limit]
        limit = max(trial.psnr for trial in trials) - _PSNR_TOLERANCE
        trials = [trial for trial in trials if trial.psnr >= limit]
        return min(trials, key=lambda x: (x.rounds > 1, x.multiplex, x.exposures, -x.psnr))

    @property
    def meets_limits(self) -> bool:
        """Whether `recommended` is within `max_seconds` and reaches `target_psnr`."""
        trial = self.recommended
        return self._is_in_time(trial) and trial.psnr >= (self.target_psnr or 0)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `fewpix compare --json` prints."""
        bench = {key: getattr(self.bench, key) for key in ("detector", "speed", "read_noise")}
        result = {"recommended": asdict(self.recommended), "meets_limits": self.meets_limits}
        return asdict(self) | {"bench": bench} | result

    def _is_in_time(self, trial: Trial) -> bool:
        return self.max_seconds is None or trial.seconds <= self.max_seconds
