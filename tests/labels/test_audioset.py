"""AudioSet's class table, and maps from its classes."""

import numpy as np
import pytest

from seldkit import SeldError
from seldkit.labels.audioset import get_ancestor_matrix, get_audioset_names, get_reportable_mask, read_audioset_map

NAMES = get_audioset_names()


def select_names(mask):
    return {NAMES[index] for index in np.flatnonzero(mask)}


@pytest.fixture
def read_map(tmp_path):
    def read_text_as_map(text):
        (tmp_path / "map.csv").write_text(text, "utf-8")
        classes, membership = read_audioset_map(tmp_path / "map.csv")
        assert membership.shape == (len(classes), 527)
        return list(zip(classes, map(select_names, membership), strict=True))

    return read_text_as_map


def test_names_have_official_indices():
    assert len(set(NAMES)) == len(NAMES) == 527
    assert [NAMES[index] for index in (0, 74, 137, 500, 526)] == [
        "Speech",
        "Dog",
        "Music",
        "Silence",
        "Field recording",
    ]


def test_ancestors_are_transitive_and_proper():
    matrix = get_ancestor_matrix()
    assert select_names(matrix[NAMES.index("Bark")]) == {"Dog", "Domestic animals, pets", "Animal"}
    assert select_names(matrix[NAMES.index("Doorbell")]) == {"Door", "Alarm"}
    assert select_names(matrix[NAMES.index("Jazz")]) == {"Music"}  # through "Music genre", which is not a class
    assert not matrix.diagonal().any()
    assert not (matrix @ matrix & ~matrix).any()


def test_only_sound_sources_are_reportable():
    reportable = select_names(get_reportable_mask())
    assert {"Speech", "Music", "Guitar", "Rain", "Television"} <= reportable
    assert not reportable & {"Inside, small room", "Echo", "Silence", "Sound effect", "Sidetone", "Jazz", "Sad music"}


@pytest.mark.parametrize(
    "text",
    [
        'from,to\nBark,dog\n"Baby cry, infant cry",baby\nDog,dog\n',
        "Bark,dog\nBaby cry, infant cry,baby\nDog,Dog\n",
        "\ufeffMy map\nFrom, To\nbark, dog\nBABY CRY,  INFANT CRY , baby\ndog, dog\nSpeech,\n",
        "Bark;dog\nBaby cry, infant cry;baby\nDog;dog\n",
        "to\tfrom\ndog\tBark\nbaby\tBaby cry, infant cry\ndog\tDog\n",
        "Bark,dog\nBaby cry,baby\ninfant cry,baby\nDog,dog\n",
    ],
)
def test_equivalent_maps_give_same_classes(text, read_map):
    assert read_map(text) == [("dog", {"Bark", "Dog"}), ("baby", {"Baby cry, infant cry"})]


@pytest.mark.parametrize("row", ["{},class {}", '"{}",class {}', "{};class {}"])
def test_every_display_name_maps_to_itself(row, read_map):
    text = "\n".join(row.format(name, index) for index, name in enumerate(NAMES))
    assert read_map(text) == [(f"class {index}", {name}) for index, name in enumerate(NAMES)]


def test_synonym_can_be_target(read_map):
    assert read_map("Chicken, rooster\nCrowing,rooster\n") == [
        ("rooster", {"Chicken, rooster", "Crowing, cock-a-doodle-doo"})
    ]


def test_numbers_are_indices_unless_mixed_with_names(read_map, caplog):
    assert read_map("Bark,2\nRain,0\nDog,2.0\n") == [("0", {"Rain"}), ("1", set()), ("2", {"Bark", "Dog"})]
    assert not caplog.text
    assert read_map("Bark,2\nRain,rain\n") == [("2", {"Bark"}), ("rain", {"Rain"})]
    assert "both numbers and names" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from,to\nBark,dog\nChainsow,saw\n", r"map.csv, line 3: 'Chainsow' is not .* did you mean 'Chainsaw'"),
        ("Baby cri,baby\n", "did you mean 'Baby cry, infant cry'"),
        ("Inside,room\n", "line 1: 'Inside' is part of several .* 'Inside, small room' or"),
        ("74,dog\n", "'74' is not an AudioSet class name; see the list in .*audioset.csv"),
        ("Baby cry,a\ninfant cry,b\n", "line 2: an earlier row maps"),
        ("from,to\nBark,\n", "every `to` is empty"),
        ("", "maps no class"),
    ],
)
def test_invalid_map_is_rejected(text, message, read_map):
    with pytest.raises(SeldError, match=message):
        read_map(text)
