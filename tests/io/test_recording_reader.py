"""The reader of recordings: binary files, repeated runs, spectra and interrupted runs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat

from fewpix import FewpixError
from fewpix.io.recording import estimate_scatter, read_recording
from fewpix.io.recording_format import RecordingFormat

RNG = np.random.default_rng(0)
VALUES = RNG.integers(1, 1000, 40)
SPECTRA = RNG.integers(1, 1000, (40, 6))
WAVELENGTHS = np.array([450, 490.5, 530, 570, 610, 650])


def read_pairs(source, pair_count=20, **options):
    return read_recording(source, RecordingFormat(**options), pair_count)


def assert_exposures(recording, expected=VALUES):
    np.testing.assert_allclose(recording.average_samples().mean(0).ravel(), np.ravel(expected))


def write_table(path, rows, header=()):
    lines = [header] * bool(header) + [list(row) for row in rows]
    path.write_text("\n".join(",".join(map(str, line)) for line in lines))
    return path


@pytest.mark.parametrize("dtype", ["int16", ">u2", ">f4", "<f8"])
def test_raw_binary_channel(dtype, tmp_path):
    channels = np.stack([0 * VALUES, VALUES, VALUES + 1], 1).astype(dtype)
    (path := tmp_path / "run.bin").write_bytes(b"header!" + channels.tobytes())
    assert_exposures(read_pairs(path, raw_dtype=dtype, raw_offset=7, raw_channels=3, column=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "`raw_dtype=`"),
        ({"raw_dtype": "object"}, "NumPy number type"),
        ({"raw_dtype": "short int"}, "NumPy number type"),
        ({"raw_dtype": "int16", "raw_offset": 1}, "79 bytes .* not whole samples"),
        ({"raw_dtype": "int16", "raw_offset": 100}, "0 bytes"),
        ({"raw_dtype": "int32"}, "20 exposures, and these patterns take 40"),
        ({"raw_offset": 2}, "need `raw_dtype=`"),
    ],
)
def test_invalid_raw_format_is_refused(options, message, tmp_path):
    (VALUES % 256).astype("<i2").tofile(path := tmp_path / "run.bin")
    with pytest.raises(FewpixError, match=message):
        read_pairs(path, **options)


def test_tdms_channel(tmp_path):
    with TdmsWriter(path := tmp_path / "run.tdms") as writer:
        for segment in np.split(VALUES, 2):
            channels = {"Dev1/ai0": segment, "lamp": 0 * segment}
            writer.write_segment([ChannelObject("run", *item) for item in channels.items()])
    assert_exposures(read_pairs(path, variable="run/Dev1/ai0"))
    assert_exposures(read_pairs(path, variable="Dev1/ai0"))
    with pytest.raises(FewpixError, match="holds run/Dev1/ai0, run/lamp; select one"):
        read_pairs(path)


@pytest.mark.parametrize("content", [b"", b"TDSm", b"not a TDMS file, but long enough for one"])
def test_invalid_tdms_is_refused(content, tmp_path):
    (path := tmp_path / "run.tdms").write_bytes(content)
    with pytest.raises(FewpixError, match=r"run\.tdms"):
        read_pairs(path)


@pytest.mark.parametrize("arrange_runs", [np.ravel, np.asarray, np.transpose])
def test_repeats_are_averaged(arrange_runs):
    recording = read_pairs(arrange_runs(VALUES + np.array([[-1], [3], [-2]])), repeats=3)
    assert recording.run_count == 3
    assert_exposures(recording)


@pytest.mark.parametrize("repeats", [None, 2])
def test_files_are_runs(repeats, tmp_path):
    paths = [write_table(tmp_path / f"{i}.csv", VALUES[:, None] + i) for i in (-1, 1)]
    assert_exposures(read_pairs(paths, repeats=repeats))


def test_interrupted_repeat_is_left_out():
    values = np.r_[VALUES, VALUES[:9] + 5, np.full(31, np.nan)]
    with pytest.warns(UserWarning, match="1 of 2 runs stopped early"):
        assert_exposures(read_pairs(values, repeats=2))


def test_scatter_is_standard_error_despite_gain():
    rng = np.random.default_rng(1)
    runs = np.outer([0.8, 1, 1.1, 1.1], rng.normal(0, 100, 2000)) + rng.normal(0, 3, (4, 2000))
    assert estimate_scatter(runs) == pytest.approx(3 / 2, rel=0.05)


@settings(max_examples=30)
@given(count=st.integers(6, 119), positive_first=st.booleans(), has_nan_tail=st.booleans())
def test_interrupted_run_keeps_complete_pairs(count, positive_first, has_nan_tail):
    values = VALUES.reshape(-1, 2)[:, :: -1 if positive_first else 1].repeat(3).astype(float)
    values = np.where(np.arange(120) < count, values, np.nan) if has_nan_tail else values[:count]
    with pytest.warns(UserWarning, match=f"{count // 6 * 2} of 40 exposures"):
        recording = read_pairs(
            values, samples=3, positive_first=positive_first, partial=not has_nan_tail
        )
    assert_exposures(recording, VALUES[: count // 6 * 2])


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (VALUES[:30], {}, "30 exposures.* `partial=True`"),
        (VALUES[:30], {"layout": "halves", "partial": True}, "30 exposures"),
        (VALUES[:1], {"partial": True}, "before its first complete measurement"),
        (np.r_[VALUES[:38], np.inf, np.nan], {}, "2 exposures are NaN or infinite"),
        (np.r_[VALUES[:38], np.nan, 1], {}, "from number 38"),
        (np.tile(VALUES, 3), {}, "`repeats=3`"),
        (VALUES.repeat(3), {"repeats": 3}, "consecutive values agree"),
        (VALUES[:, None] + RNG.random((40, 8)), {}, "`samples=8`"),
        (SPECTRA[:, :3], {}, "`spectra=True`"),
        (SPECTRA.T, {}, '`layout="columns"`'),
        (SPECTRA, {"wavelengths": WAVELENGTHS[:5]}, "5 wavelengths"),
        (SPECTRA, {"wavelengths": -WAVELENGTHS}, "above 0"),
        (SPECTRA, {"wavelengths": "missing.txt"}, "not a file"),
        (SPECTRA, {"wavelength_range": (1, 2)}, "needs the bands' `wavelengths=`"),
        (SPECTRA, {"wavelengths": WAVELENGTHS, "wavelength_range": (1, 2)}, "from 450 to 650"),
        (VALUES, {"wavelengths": WAVELENGTHS}, r"\(exposures, bands\)"),
        (VALUES, {"positive_first": True, "negative_first": True}, "not both"),
        (VALUES + 0j, {}, "not real numbers"),
    ],
)
def test_invalid_recording_is_refused(values, options, message):
    with pytest.raises(FewpixError, match=message):
        read_pairs(values, **options)


def test_table_error_lists_columns(tmp_path):
    rows = np.stack([np.arange(40) / 8, VALUES, VALUES], 1)
    with pytest.raises(FewpixError, match=r"\(1 'time', 2 'CH1 \(V\)', 3 'lamp'\)"):
        read_pairs(write_table(tmp_path / "run.csv", rows, ["time", "CH1 (V)", "lamp"]))


@pytest.mark.parametrize(
    ("name_format", "index_name"),
    [("{}", None), ("{} nm", None), ("{}", "time"), ("{}", ""), ("{}nm", "frame")],
)
def test_header_gives_wavelengths(name_format, index_name, tmp_path):
    header, rows = [name_format.format(x) for x in WAVELENGTHS], SPECTRA
    if index_name is not None:
        header, rows = [index_name, *header], np.c_[np.arange(40), SPECTRA]
    recording = read_pairs(write_table(tmp_path / "run.csv", rows, header))
    np.testing.assert_array_equal(recording.wavelengths, WAVELENGTHS)
    assert_exposures(recording, SPECTRA)


def test_band_without_wavelength_is_refused(tmp_path):
    with pytest.raises(FewpixError, match="column 'n/a'"):
        read_pairs(write_table(tmp_path / "run.csv", SPECTRA, ["n/a", *WAVELENGTHS[1:]]))


def test_spectra_in_columns(tmp_path):
    path = write_table(tmp_path / "run.csv", np.c_[WAVELENGTHS, SPECTRA.T])
    recording = read_pairs(path, layout="columns")
    np.testing.assert_array_equal(recording.wavelengths, WAVELENGTHS)
    assert_exposures(recording, SPECTRA)


@pytest.mark.parametrize("source", ["default", "variable", "file", "header"])
def test_wavelength_range(source, tmp_path):
    name, path = "nm" if source == "variable" else "wavelengths", tmp_path / "run.mat"
    spectra = np.r_[[WAVELENGTHS], SPECTRA] if source == "header" else SPECTRA
    savemat(path, {"counts": spectra, name: WAVELENGTHS + (source == "file")})
    file = write_table(tmp_path / "nm.txt", WAVELENGTHS[:, None])
    wavelengths = {"default": None, "variable": "nm", "file": file, "header": "header"}[source]
    variable = "counts" if source == "variable" else None
    options = {"wavelengths": wavelengths, "wavelength_range": (490.5, 570), "variable": variable}
    assert_exposures(read_pairs(path, **options), SPECTRA[:, 1:4])


@pytest.mark.parametrize(("axis", "option"), [(0, "repeats"), (1, "samples")])
def test_spectra_with_third_axis(axis, option):
    spectra = np.stack([SPECTRA - 1, SPECTRA + 1], axis)
    assert_exposures(read_pairs(spectra, spectra=True, **{option: 2}), SPECTRA)
