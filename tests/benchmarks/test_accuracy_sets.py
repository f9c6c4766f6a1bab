"""The generators of the accuracy sets against physics, with synthetic clips and responses."""

import ast
from pathlib import Path

import numpy as np
import pytest
import soundfile as sf
from numpy.random import default_rng
from scipy import signal

from benchmarks.accuracy.sets import measured10, microphones, recorders, rooms10, scenes, sources
from benchmarks.accuracy.sets.open_field import OpenField
from benchmarks.accuracy.sets.scenes import RATE, SAMPLES_PER_FRAME, Clip
from benchmarks.accuracy.sets.shoebox import EARLY_SAMPLE_COUNT, Shoebox
from seldkit.labels.audioset import read_audioset_map


def to_vector(azimuth, elevation):
    azimuth, elevation = np.radians([azimuth, elevation])
    return np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])


def compute_angular_error(foa, azimuth, elevation):
    """Degrees between a direction and the intensity of ACN audio."""
    w, y, z, x = foa
    intensity = np.array([w @ x, w @ y, w @ z])
    return np.degrees(np.arccos(min(intensity @ to_vector(azimuth, elevation) / np.linalg.norm(intensity), 1)))


def make_noise_clip(frame_count):
    return Clip(
        3, default_rng(0).normal(size=frame_count * SAMPLES_PER_FRAME).astype(np.float32), np.ones(frame_count, bool)
    )


def compute_level_db(audio, reference):
    return 10 * np.log10(np.mean(audio**2) / np.mean(reference**2))


def test_generators_do_not_import_seldkit():
    for path in Path(scenes.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", None) or node.names[0].name
                assert name.startswith("benchmarks.accuracy.sets") or not name.startswith(("seldkit", "benchmarks"))


def test_diffuse_noise_has_one_third_power_per_dipole():
    foa = microphones.generate_diffuse_noise(default_rng(0), np.ones(100_000), None)
    np.testing.assert_allclose(np.cov(foa), np.diag([1, 1 / 3, 1 / 3, 1 / 3]), atol=0.02)


def test_rigid_sphere_matches_high_and_low_frequency_limits():
    frequencies = np.fft.rfftfreq(480, 1 / RATE)
    front, back = np.fft.rfft(microphones.compute_sphere_responses()[[0, 180]], 480)
    assert abs(front[frequencies == 9000]) == pytest.approx(2, abs=0.1)
    assert abs(front[frequencies == 100]) == pytest.approx(1, abs=0.02)
    delay = np.angle(front / back)[frequencies == 200] / (2 * np.pi * 200)
    assert delay == pytest.approx(3 * 0.042 / 343, rel=0.05)


def test_tetrahedron_capsule_is_loudest_on_its_axis():
    directions = np.array([to_vector(45, 35), to_vector(-45, -35), to_vector(135, -35), to_vector(-135, 35)])
    assert (microphones.compute_tetrahedron_responses(directions) ** 2).sum(-1).argmax(0).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["circle4", "circle6", "scattered6"])
def test_open_array_delays_match_capsule_positions(name):
    positions, direction = np.loadtxt(microphones.ARRAYS[name], delimiter=",", skiprows=1), to_vector(70, 20)
    responses = microphones.OpenArray(positions, default_rng(0))(direction[None])[:, 0]
    at_500_hz = np.fft.rfft(np.roll(responses, -microphones.TAP_COUNT // 2, -1))[:, 1]
    np.testing.assert_allclose(np.angle(at_500_hz) / (2 * np.pi * 500) * 343, positions @ direction, atol=0.002)
    assert np.abs(20 * np.log10(np.abs(at_500_hz))).max() < 1.05


@pytest.mark.parametrize("seed", range(3))
def test_shoebox_direct_path_and_decay_time(seed):
    room = Shoebox(default_rng(seed))
    direct = room.compute_early_response(1.5 * to_vector(120, 10), None)[:, microphones.TAP_COUNT // 2]
    np.testing.assert_allclose(direct, [1, *to_vector(120, 10)[[1, 2, 0]]], atol=1e-6)
    tail = room.generate_tail(default_rng(seed), 1.5, None)[0, EARLY_SAMPLE_COUNT + microphones.TAP_COUNT :]
    assert compute_level_db(tail[SAMPLES_PER_FRAME : 2 * SAMPLES_PER_FRAME], tail[:SAMPLES_PER_FRAME]) == pytest.approx(
        -60 * 0.1 / room.t60, abs=1
    )


def test_static_and_moving_sources_match_labels():
    room, moved = Shoebox(default_rng(0)), set()
    room.reflection, room.volume = 0.0, 1e9  # no reflections and no tail
    for seed in range(8):
        wet, azimuths, elevation, _ = rooms10.render_event(default_rng(seed), room, make_noise_clip(4), None, (-40, 40))
        moved.add(bool(np.ptp(azimuths)))
        for frame, azimuth in enumerate(azimuths):
            assert (
                compute_angular_error(
                    wet[:, frame * SAMPLES_PER_FRAME : (frame + 1) * SAMPLES_PER_FRAME], azimuth, elevation
                )
                < 0.5
            )
    assert moved == {False, True}


def test_stereo_channel_order_and_azimuth_folding():
    from_the_left = np.array([[1.0], [1], [0], [0]])
    audio, rows = rooms10.convert_to_stereo(
        from_the_left, [(0, 1, 2, azimuth, 30, 150) for azimuth in (90, 150, -100, -180)]
    )
    assert audio.tolist() == [[1], [0]]
    assert rows == [(0, 1, 2, azimuth, 150, 0) for azimuth in (90, 30, -80, 0)]


def test_fuma_response_is_converted_and_rotated_to_label(tmp_path):
    fuma = np.zeros((24_000, 4))
    fuma[1000] = [0.5**0.5, *to_vector(-28, 18)]
    sf.write(tmp_path / "room.wav", fuma, 48_000, "FLOAT")
    room = measured10.load_room(sources.Measurement(tmp_path / "room.wav", -28, 18))
    assert compute_level_db(room.response[0], np.linalg.norm(room.response[1:], axis=0)) == pytest.approx(0, abs=0.01)
    for seed in range(4):
        mix = np.zeros((4, 5 * SAMPLES_PER_FRAME), np.float32)
        azimuth = measured10.add_rotated_clip(default_rng(seed), room, mix, make_noise_clip(2), start=1)
        assert compute_angular_error(mix, azimuth, 18) < 0.1
        assert not mix[:, :SAMPLES_PER_FRAME].any()


def test_load_clip_trims_silence_and_bridges_short_pauses(tmp_path):
    loud = np.array([0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0])
    sf.write(tmp_path / "clip.wav", np.repeat(loud, SAMPLES_PER_FRAME) * make_noise_clip(len(loud)).audio / 10, RATE)
    clip = scenes.load_clip(tmp_path / "clip.wav")
    assert clip.active.tolist() == [1, 1, 1, 1, 1, 0, 0, 0, 0, 1]
    assert clip.audio[:SAMPLES_PER_FRAME].std() == pytest.approx(1, abs=0.05)


def test_degradations_match_specification(tmp_path):
    clean = default_rng(0).normal(0, 0.05, (RATE, 4))
    sf.write(tmp_path / "a.wav", clean, RATE)
    degraded = {}
    for name, degradation in recorders.DEGRADATIONS.items():
        recorders.write_degraded(tmp_path / name, tmp_path, degradation)
        degraded[name], sample_rate = sf.read(next((tmp_path / name).iterdir()))
        assert len(degraded[name]) == sample_rate == {"22khz": 22_050, "16khz": 16_000}.get(name, RATE)
    assert compute_level_db(degraded["hiss"] - clean, clean) == pytest.approx(-20, abs=0.2)
    assert -21 < compute_level_db(degraded["hum"] - clean, clean) < -14.8
    assert np.abs(np.fft.rfft(degraded["hum"][:, 0])).argmax() in (50, 60)
    assert 0.5 < np.abs(20 * np.log10(degraded["uneven"].std(0) / clean.std(0))).max() <= 2
    filtered_spectrum, clean_spectrum = (
        signal.welch(audio[:, 0], RATE, nperseg=2400)[1] for audio in (degraded["low-cut"], clean)
    )
    assert (filtered_spectrum / clean_spectrum)[16] == pytest.approx(0.5, abs=0.05)  # 160 Hz


def test_esc10_and_esc50_yield_same_classes(tmp_path):
    rows = ["filename,fold,target,category,esc10,src_file,take", "1-1-A-49.wav,1,49,hand_saw,False,1,A"]
    files = ["50/audio/1-1-A-49.wav"]
    for number, (name, category) in enumerate(sources.CLASSES.items()):
        for clip in range(40):
            rows.append(f"1-{clip}-A-{number}.wav,1,{number},{category},True,{clip},A")
            directory = f"{10 - number:03} - {name.replace('_', ' ').capitalize()}"
            files += [f"50/audio/1-{clip}-A-{number}.wav", f"10/{directory}/1-{clip}-A-{number}.ogg"]
    for path in (tmp_path / file for file in [*files, "50/meta/esc50.csv"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(rows) if path.suffix == ".csv" else "")
    for edition in ("10", "50"):
        found = sources.find_esc10(tmp_path / edition)
        assert [{path.stem[-1] for path in paths} for paths in found.values()] == [{digit} for digit in "0123456789"]
    (tmp_path / files[-1]).unlink()
    with pytest.raises(sources.SourceError, match="39 clips of sea_waves"):
        sources.find_esc10(tmp_path / "10")
    with pytest.raises(sources.SourceError, match="Genesis 6"):
        sources.find_openair(tmp_path)


def test_open_field_has_ground_reflection_and_weak_tail():
    field = OpenField(default_rng(0))
    field.receiver_height, field.distance_scale, field.reflection = 1.5, 4, 0.5  # paths of 4 and 5 m
    response = field.compute_early_response(to_vector(90, 0), None)[:, microphones.TAP_COUNT // 2 :]
    delay = round(RATE / 343)
    assert np.flatnonzero(response[0]).tolist() == [0, delay]
    np.testing.assert_allclose(response[:, 0], [1, 1, 0, 0], atol=1e-6)
    np.testing.assert_allclose(response[:, delay], 0.5 * 4 / 5 * np.array([1, 4 / 5, -3 / 5, 0]), atol=1e-6)
    tail = field.generate_tail(default_rng(0), 1, None)[0]
    assert 10 * np.log10(tail @ tail) == pytest.approx(field.scattering_db, abs=0.5)


@pytest.mark.parametrize("has_table", [False, True])
def test_esc50_is_found_in_both_layouts(has_table, tmp_path):
    categories = {f"1-{clip}-A-{number}.wav": f"class_{number}" for number in range(50) for clip in range(40)}
    for name, category in categories.items():
        path = tmp_path / ("audio" if has_table else category) / name
        path.parent.mkdir(exist_ok=True)
        path.touch()
    if has_table:
        (tmp_path / "esc50.csv").write_text("\n".join(["filename,category", *map(",".join, categories.items())]))
    assert {path.name: name for name, paths in sources.find_esc50(tmp_path).items() for path in paths} == categories
    path.unlink()
    with pytest.raises(sources.SourceError, match="39 clips of class_49"):
        sources.find_esc50(tmp_path)
    with pytest.raises(sources.SourceError, match="1 classes, expected 50"):
        sources.find_esc50(path.parent)


def test_clips_are_selected_by_fold_and_source_recording(tmp_path):
    names = ["1-10-A", "1-10-B", "1-9-A", "2-3-B", "4-5-A", "5-6-A"]
    (tmp_path / "dog").mkdir()
    for name in names:
        (tmp_path / "dog" / f"{name}.ogg").touch()
    assert [path.stem for path in sources.select_clips(tmp_path, "1234")["dog"]] == names[:5]
    assert [path.stem for path in sources.select_clips(tmp_path, "123", 2)["dog"]] == ["1-10-A", "1-9-A"]


def test_audioset_map_has_class_order_of_labels():
    assert list(read_audioset_map(sources.AUDIOSET_MAP)[0]) == sorted(sources.CLASSES)
