"""Tables as datasets: each form in which one is saved gives the clean one's episodes, or says what is wrong."""

import io

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from lab.experience import load, save
from lab.util.errors import DamagedFileError, InputError, LabError
from tests.experience.helpers import run_json

CLEAN = """\
day,step,price,level,order,profit,cut
7,0,1250.5,0,1,-2.5,0
7,1,80.25,1,0,0,0
7,2,-3.75,1,2,4.5,0
3,0,60.5,0,0,0,0
3,1,61.5,0,1,-1.25,1
"""
COLUMNS = {"observation": ["price", "level"], "action": "order", "reward": "profit", "episode": "day"}
COLUMNS |= {"truncated": "cut"}
HEADER, *ROWS = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
LABELLED = pd.read_csv(io.StringIO(CLEAN)).assign(order=["buy", "wait", "Sell", "wait", "BUY "])


def lines(*rows):
    return "\n".join(rows) + "\n"


def in_order(*numbers):
    return lines(HEADER, *(ROWS[number] for number in numbers))


def dated(*times):
    frame = pd.read_csv(io.StringIO(in_order(2, 4, 0, 3, 1)))
    return frame.assign(step=np.array(times)[frame.step]).to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / name, **{"columns": COLUMNS} | options)

    return read


def assert_clean(dataset):
    first, second = dataset
    assert first.observations.tolist() == [[1250.5, 0], [80.25, 1], [-3.75, 1]]
    assert second.observations.tolist() == [[60.5, 0], [61.5, 0]]
    assert (first.actions.tolist(), second.actions.tolist()) == ([1, 0, 2], [0, 1])
    assert (first.rewards.tolist(), second.rewards.tolist()) == ([-2.5, 0, 4.5], [0, -1.25])
    assert [(each.terminated, each.truncated) for each in dataset] == [(True, False), (False, True)]
    assert dataset.action_space == spaces.Discrete(3)


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1250,5", "1.250,5"),
    "quoted thousands": CLEAN.replace("1250.5", '"1,250.50"'),
    "a typographic minus": CLEAN.replace("-", "\u2212"),
    "a title": lines("Trades, in €", "Exported 2024-01-31,,,,,,", "") + CLEAN,
    "a separator's hint": "sep=;\n" + EUROPEAN,
    "empty rows": lines(HEADER, "", *ROWS[:2], ",,,,,,", *ROWS[2:], "", ",,,,,,"),
    "empty columns": lines(*(f",{row},," for row in CLEAN.splitlines())),
    "letter case and spaces": lines(HEADER.upper().replace(",", " , "), *(row.replace(",", ", ") for row in ROWS)),
    "interleaved": in_order(0, 3, 1, 4, 2),
    "steps out of order": in_order(2, 4, 0, 3, 1),
    "ISO times": dated("2024-02-01 23:00", "2024-02-02 00:00", "2024-03-01 00:00"),
    "the day first": dated("02.01.2024 00:00", "13.01.2024 00:00", "01.02.2024 00:00"),
    "the month first": dated("1/2/2024", "1/13/2024", "2/1/2024"),
    "files joined": lines(HEADER, *ROWS[:3], HEADER, *ROWS[3:]),
    "flags as words": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"),
    "whole numbers as fractions": lines(HEADER, "7.0,0.0,1250.5,0.0,1.0,-2.5,0.0", *ROWS[1:]),
    "ids that floats confuse": CLEAN.replace("\n7,", "\n1.1,").replace("\n3,", "\n1.10,"),
    "Windows": ("Trades in €\n" + CLEAN).replace("\n", "\r\n").encode("cp1252"),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_spreadsheets_form_gives_the_clean_episodes(form, read):
    assert_clean(read(FORMS[form]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("80.25", ""), "row 3, column 'price': the cell is empty"),
        ("Title\n\n" + CLEAN.replace("80.25", "#N/A"), "row 5, column 'price': '#N/A' is not a finite number"),
        (CLEAN.replace("4.5", "inf"), "row 4, column 'profit': inf is not a finite number"),
        (CLEAN.replace("1,2,4.5", "1,sell,4.5"), "row 4, column 'order': 'sell' is not a finite number"),
        (CLEAN.replace("80.25", "80,25"), "row 3.*beyond the header"),
        (CLEAN.replace("-2.5,0", "-2.5,1"), "row 2, column 'cut': 1 ends an episode that goes on"),
        (CLEAN.replace("-2.5,0", "-2.5,maybe"), "row 2, column 'cut': 'maybe' is not true, false"),
        (CLEAN.replace("7,1,", "7,0,"), "row 3, column 'step': 0 is there twice"),
        (CLEAN + "Total,,,,,0.75,\n", "row 7, column '.*': the cell is empty"),
        (lines(HEADER.replace(",", ";"), "7;0;1.250;0;1;2;0"), "row 2, column 'price'.*fraction or thousands"),
        (lines(HEADER, "7,0,1.250,0,1,2,0").replace(",", "\t"), "row 2, column 'price'.*fraction or thousands"),
        (lines(HEADER, "7,0,tensor([2]),0,1,2,0"), r"row 2, column 'price': 'tensor\(\[2\]\)' is not a finite number"),
        (lines(HEADER, "7,0,EUR 1.5,0,1,2,0"), "row 2, column 'price': 'EUR 1.5' is not a finite number"),
        (CLEAN.replace("price", "prices"), "no column 'price' for the observation.*prices"),
        (CLEAN.replace("step", "Price"), "'Price' is there, or is named, twice"),
        (dated("1/2/2024", "2/1/2024", "3/3/2024"), "row 3, column 'step'.*the day or the month first"),
        (dated("2024-01-01", "soon", "2024-01-03"), "row 3, column 'step'.*neither a number nor a time"),
        (HEADER, "no rows beneath its header"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_is_named(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)


def test_the_decimal_mark_settles_what_is_ambiguous(read):
    content = lines(HEADER.replace(",", ";"), "7;0;1.250;0;1;2;0")
    assert [read(content, decimal=mark)[0].observations[0, 0] for mark in ".,"] == [1.25, 1250]


def test_parquet_arrays_and_a_dataframe_give_the_same(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.to_parquet(tmp_path / "log.parquet")
    np.savez(tmp_path / "log.npz", **frame)
    timed = frame.assign(step=pd.to_datetime(frame.step, unit="h"))
    elapsed = frame.assign(step=pd.to_timedelta(frame.step, unit="h"))
    for source in (
        frame,
        frame.set_index(["day", "step"]),
        frame.convert_dtypes(),
        timed,
        elapsed,
        *tmp_path.iterdir(),
    ):
        assert_clean(load(source, columns=COLUMNS))


def test_parquets_lists_may_nest_and_be_empty_in_a_final_row(read):
    seen = np.arange(8.0).reshape(2, 2, 2).tolist()
    (episode,) = read(
        pd.DataFrame({"obs": seen, "action": [[0.5, 1], None], "episode": 0}).to_parquet(), "a.parquet", columns={}
    )
    assert (episode.observations.tolist(), episode.actions.tolist()) == (seen, [[0.5, 1]])


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"obs": [{"x": 1}] * 2}, "'obs' holds records"),
        ({"obs": [["a", "b"]] * 2}, "'obs' holds .* the observation needs numbers"),
        ({"obs": [[1, 2], [3]]}, r"row 1, column 'obs': its shape is \(1,\), not \(2,\)"),
        ({"reward": [[1, 2]] * 2}, "'reward' holds .* the reward needs one value"),
    ],
)
def test_a_column_of_the_wrong_structure_is_named(column, message):
    with pytest.raises(InputError, match=message):
        load(pd.DataFrame({"obs": 0, "action": 0, "episode": 0} | column))


def test_ids_that_differ_in_case_are_one_episode_with_a_notice(read):
    dataset = read(lines(HEADER, "a" + ROWS[0][1:], "A" + ROWS[1][1:]))
    assert len(dataset) == 1 and "letter case" in dataset.notes[0]


def test_arrays_with_the_usual_names_need_no_columns(tmp_path):
    seen = np.arange(12.0).reshape(6, 2)
    arrays = {"observations": seen[:5], "next_observations": seen[1:], "actions": np.linspace(-1, 1, 5)[:, None]}
    np.savez(tmp_path / "log.npz", **arrays, rewards=np.ones(5), terminals=[0, 1, 0, 0, 0], timeouts=[0, 0, 0, 0, 1])
    first, second = dataset = load(tmp_path / "log.npz")
    assert (first.observations.tolist(), second.observations.tolist()) == (seen[:3].tolist(), seen[2:].tolist())
    assert (first.terminated, second.truncated, dataset.action_space) == (True, True, spaces.Box(-1, 1, (1,)))


@pytest.mark.parametrize("name", ["next_obs_0", "obs_next", "obs_next_0", "state_0_next"])
def test_the_next_observation_is_never_taken_for_part_of_this_one(name):
    (episode,) = load(pd.DataFrame({"obs_0": [1, 2], name: [2, 3], "action": 0, "terminated": [0, 1]}))
    assert episode.observations.tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(("name", "terminated"), [("Done", [True, False]), ("terminated", [True, True])])
def test_done_at_a_time_limit_is_no_termination(name, terminated):
    dataset = load(pd.DataFrame({"obs": 0, "action": 0, name: [1, 1], "timeout": [0, 1]}))
    assert [episode.terminated for episode in dataset] == terminated


def test_tables_that_were_converted_with_other_codes_are_not_mixed(tmp_path):
    for name, rows in {"a": LABELLED[:3], "b": LABELLED[3:]}.items():
        save(load(rows, columns=COLUMNS), tmp_path / name)
    with pytest.raises(InputError, match=r"'order' are \['buy', 'sell', 'wait'\] in .* but \['buy', 'wait'\]"):
        load(tmp_path)


def test_arrays_of_objects_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "log.npz", obs=np.array([{}, {}]), action=[0, 1], episode=[0, 0])
    with pytest.raises(LabError, match="Object arrays cannot be loaded"):
        load(tmp_path / "log.npz")


def test_without_a_column_for_endings_last_rows_terminate_with_a_notice(read):
    dataset = read(CLEAN, columns=COLUMNS | {"truncated": None})
    assert [episode.terminated for episode in dataset] == [True, True]
    assert "last row is taken to terminate" in dataset.notes[0]


def test_a_last_row_without_an_action_is_the_final_observation(read):
    first, second = read(CLEAN + "3,2,62.5,1,,,\n")
    assert (first.has_final_observation, len(second), second.observations[-1].tolist()) == (False, 2, [62.5, 1])


def test_text_is_numbered_alphabetically_unless_its_order_is_given(read):
    guessed = read(LABELLED.to_csv())
    assert guessed[0].actions.tolist() == [0, 2, 1] and "buy = 0, sell = 1, wait = 2" in guessed.notes[-1]
    assert_clean(read(LABELLED.to_csv(), categories={"Order": ["wait", "buy", "sell"]}))
    with pytest.raises(InputError, match="row 4, column 'order': 'Sell' is not among its categories"):
        read(LABELLED.to_csv(), categories={"order": ["wait", "buy"]})


def test_categories_among_numbers_make_a_dict_that_survives_conversion(tmp_path):
    dataset = load(LABELLED.assign(level=["low", "high", "None", "low", "low"]), columns=COLUMNS)
    assert dataset.observation_space["level"] == spaces.Discrete(3)
    assert dataset[0].observations["level"].tolist() == [1, 0, 2]
    save(dataset, tmp_path / "copy")
    copy = load(tmp_path / "copy")
    assert (copy.fingerprint, copy.legend) == (dataset.fingerprint, dataset.legend)


def test_a_folders_tables_are_read_together_and_a_fault_names_its_file(tmp_path):
    (tmp_path / "2.csv").write_text(in_order(0, 1, 2))
    (tmp_path / "10.tsv").write_text(in_order(3, 4).replace(",", "\t"))
    assert_clean(load(tmp_path, columns=COLUMNS))
    (tmp_path / "10.tsv").write_text(in_order(3, 4).replace("60.5", "?"))
    with pytest.raises(InputError, match=r"10\.tsv: row 2, column 'price'"):
        load(tmp_path, columns=COLUMNS)
    (tmp_path / "10.tsv").write_bytes(b"PAR1")
    with pytest.raises(DamagedFileError, match=r"10\.tsv: .*Parquet"):
        load(tmp_path, columns=COLUMNS)


def test_the_commands_take_columns(tmp_path, capsys):
    LABELLED.to_csv(table := tmp_path / "log.csv", sep=";", decimal=",")
    options = ["--observation", "pri*,level", "--action", "order", "--reward", "profit", "--episode", "day"]
    options += ["--truncated", "cut", "--categories", "order=wait,buy,sell"]
    status, summary = run_json(capsys, "info", table, *options)
    assert (status, summary["episode_returns"]) == (0, [2, -1.25])
    assert summary["columns"] == {"observation": ["price", "level"], "action": ["order"]}
    assert run_json(capsys, "validate", table, *options)[0] == 0
    assert run_json(capsys, "split", table, tmp_path / "parts", "--fraction", "0.5", *options)[0] == 0
    assert run_json(capsys, "convert", table, tmp_path / "minari", *options)[0] == 0
    assert_clean(load(tmp_path / "minari"))
    status, refusal = run_json(capsys, "info", table)
    assert status == 2 and "--observation" in refusal["error"]
