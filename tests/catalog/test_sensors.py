"""Importing sensor CSV files, and keeping their readings through maintenance."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from row_fixtures import ORIGIN_US, add_recording, offset_to_datetime
from seareel import Archive, CameraSettings, InputError, orm
from seareel.core.timestamps import US_PER_SECOND, parse_time_us
from seareel.cues.schema import Sensor
from seareel.cues.sensor_log import SensorCsvReader

# Each has 4.125 at 2026-02-13T23:30Z, and 4.5 an hour later.
LOGGER_FILES = {
    "plain": ("time,temp\n2026-02-13T23:30:00Z,4.125\n2026-02-14T00:30:00Z,4.5\n", "temp", None),
    "hoboware": (
        '"Plot Title: weir"\n"#","Date Time, GMT-07:00","Temp, °C (LGR S/N: 1, SEN S/N: 1)","Stopped (LGR S/N: 1)"\n'
        "1,02/13/26 04:30:00 PM,4.125,\n2,02/13/26 05:30:00 PM,4.500,\n3,02/13/26 05:41:10 PM,,Logged\n",
        "temp_c",
        None,
    ),
    "hoboconnect": (
        '\ufeff#,Date-Time (CET),"Temperature , °C"\n1,02/14/2026 00:30:00,4.125\n2,02/14/2026 01:30:00,4.5\n',
        "temperature_c",
        "Europe/Oslo",
    ),
    "ocean networks canada": (
        "## BEGIN HEADER\n"
        + "#DATEFROM: 2026-02-13T00:00:00.000Z, time of the first sample\n" * 110
        + '#"Time UTC (yyyy-mm-ddThh:mm:ss.fffZ)", "Temperature (C)", "Temperature QC Flag"\n## END HEADER\n'
        "2026-02-13T23:30:00.000Z, 4.125, 1\n2026-02-14T00:00:00.000Z, 31.0, 4\n2026-02-14T00:15:00.000Z, NaN, 9\n"
        "2026-02-14T00:30:00.000Z, 4.5, 1\n",
        "temperature_c",
        None,
    ),
    "sea-bird 56": (
        '% Instrument type = SBE56\n% Coefficients: A0 = -1.1e-3\n"Date","Time","Temperature"\n'
        '"2026-02-13","23:30:00.000","4.125"\n"2026-02-14","00:30:00.000","4.5"\n',
        "temperature",
        "UTC",
    ),
    "sea-bird ascii out": (
        "Tv290C;DD MMM YYYY;HH:MM:SS\n4.125;13 Feb 2026;23:30:00\n-9.990e-29;14 Feb 2026;00:00:00\n"
        "4.5;14 Feb 2026;00:30:00\n",
        "tv290c",
        "UTC",
    ),
    "sea-bird uci": (
        "FrameSync,DateTime (UTC+00:00),Sample Number (#),Temperature (Celsius)\n"
        "SSPHOX1,02/13/2026 23:30:00,1,4.125\nSSPHOX1,02/14/2026 00:30:00,2,4.5\n",
        "temperature_celsius",
        None,
    ),
    "european spreadsheet": (
        "Mooring 7;\n\nTime;Temp\n13.02.2026 23:30;4,125\n;\n14.02.2026 00:30;4,500\n",
        "temp",
        "UTC",
    ),
    "erddap": ("time,temp\nUTC,degree_C\n2026-02-13T23:30:00Z,4.125\n2026-02-14T00:30:00Z,4.5\n", "temp", None),
}


def import_text(archive, tmp_path, text, sensor="ctd", **options):
    (tmp_path / "log.csv").write_text(text)
    return archive.sensors.import_csv(tmp_path / "log.csv", sensor, **options)


def format_rows(value_by_seconds):
    rows = (f"{offset_to_datetime(seconds).isoformat()},{value}\n" for seconds, value in value_by_seconds.items())
    return "time,temp\n" + "".join(rows)


def read_values(archive):
    """Map the seconds after the origin to the values of the sensor `ctd`."""
    frame = archive.tables.readings("ctd")
    return dict(zip((frame["time"].astype("int64") - ORIGIN_US) / US_PER_SECOND, frame["temp"], strict=True))


@pytest.mark.parametrize("logger", LOGGER_FILES)
def test_import_and_cues_read_logger_file_alike(archive, tmp_path, logger):
    text, variable, timezone = LOGGER_FILES[logger]
    import_text(archive, tmp_path, text, timezone=timezone)
    expected = [(parse_time_us("2026-02-13T23:30"), 4.125), (parse_time_us("2026-02-14T00:30"), 4.5)]
    frame = archive.tables.readings("ctd")
    assert list(frame.columns) == ["time", variable]
    assert list(zip(frame["time"].astype("int64"), frame[variable], strict=True)) == expected
    reader = SensorCsvReader(Sensor(name=variable, csv=str(tmp_path / "log.csv"), timezone=timezone))
    assert list(reader.iter_new_readings()) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,temp\n2026-02-01T00:00Z,4\n2026-02-01T00:01Z,warm\n", "line 3: temp 'warm' is not a number"),
        ("time,temp\n2026-02-01 00:00,4\n", "line 2: .* has no zone"),
        ("time,temp\n01/02/2026 00:00Z,4\n", "line 2: .* ambiguous"),
        ("time,temp\n26/01/30 00:00Z,4\n26/01/31 00:00Z,4\n", "line 2: .* ambiguous"),
        ("time,temp\n46054.5,4\n", "line 2: .* a number, not a time"),
        ("time,temp\n2026-02-01T00:00Z,4\n,5\n", "line 3"),
        ("depth,temp\n1,4\n", "there is no column `time`"),
        ("time,temp\n", "it has no readings"),
    ],
)
def test_invalid_file_is_refused_and_nothing_is_stored(archive, tmp_path, text, message):
    add_recording(archive, 0, [("sparse", 10)])
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        import_text(archive, tmp_path, text)
    assert archive.sensors.list_variables() == []


def test_repeated_local_hour_is_resolved_by_row_order(archive, tmp_path):
    rows = "".join(f"01/11/2026 {time},{index}\n" for index, time in enumerate(["00:30", "01:30", "01:30", "02:30"]))
    import_text(archive, tmp_path, "time,temp\n" + rows, timezone="America/New_York", day_first=True)
    assert archive.tables.readings("ctd")["time"].dt.hour.tolist() == [4, 5, 6, 7]


def test_second_import_merges_and_changes_values_only_with_replace(archive, tmp_path):
    assert import_text(archive, tmp_path, format_rows({0: 1, 60: 2})).changed == 2
    assert import_text(archive, tmp_path, format_rows({60: 2, 30: 5, 7200: 3})).changed == 2
    with pytest.raises(InputError, match="already has another value at 2026-02-01T02:00"):
        import_text(archive, tmp_path, format_rows({10: 8, 7200: 9}))
    assert read_values(archive) == {0: 1, 30: 5, 60: 2, 7200: 3}
    assert import_text(archive, tmp_path, format_rows({7200: 9}), replace=True).changed == 1
    assert archive.sensors.remove("ctd", offset_to_datetime(30), offset_to_datetime(61)) == 2
    assert read_values(archive) == {0: 1, 7200: 9}


def test_readings_with_one_time_are_averaged(archive, tmp_path):
    report = import_text(archive, tmp_path, format_rows({0: 1}) + "2026-02-01T00:00Z,2\n")
    assert (report.averaged, read_values(archive)) == (1, {0: 1.5})


def test_readings_survive_copy_restore_and_rename(archive, tmp_path):
    archive.set_camera("CAM", CameraSettings(depth_m=5))
    archive.labels.add("CAM", offset_to_datetime(0), name="crab", author="a")
    import_text(archive, tmp_path, format_rows({5: 1, 60: 2, 7200: 3}), camera="CAM")
    import_text(archive, tmp_path, format_rows({0: 7}), "elsewhere")
    with Archive(tmp_path / "backup") as backup, Archive(tmp_path / "part") as part:
        archive.copy(backup)
        archive.copy(part, camera="CAM", end=offset_to_datetime(30))
        assert [(entry.sensor, entry.readings) for entry in part.sensors.list_variables()] == [("ctd", 1)]
        assert backup.cameras("CAM")[0].changes[0].sensors == ("ctd",)
        archive.sensors.remove("ctd", offset_to_datetime(30))
        archive.restore(backup)
    assert read_values(archive) == {5: 1, 60: 2, 7200: 3}
    archive.rename_camera("CAM", "WEIR")
    assert archive.tables.labels("WEIR", sensors=True)["sensor_temp"].tolist() == [1]


def test_verify_finds_and_mend_repairs_corrupt_readings(archive, tmp_path):
    import_text(archive, tmp_path, format_rows({5: 1}))
    with Archive(tmp_path / "backup") as backup:
        archive.copy(backup)
        with closing(sqlite3.connect(f"{archive.location}/archive.sqlite")) as connection, connection:
            connection.execute(
                "UPDATE property SET value = ? WHERE tbl = 'series' AND col = 'property:values'", [b'"AAAAAAAAAAA="']
            )
        assert [finding.subject for finding in archive.verify() if not finding.ok] == [
            "ctd/temp/20260201T000000.000000Z"
        ]
        archive.mend(backup)
    assert read_values(archive) == {5: 1}


def test_concurrent_imports_into_one_hour_lose_nothing(archive, tmp_path, monkeypatch):
    import_text(archive, tmp_path, format_rows({0: 0}))
    barrier, save_all = threading.Barrier(2), orm.Database.save_all

    def save_after_other_has_read(db, blocks):
        with suppress(threading.BrokenBarrierError):
            barrier.wait(0.3)
        save_all(db, blocks)

    def import_reading(second):
        (path := tmp_path / f"{second}.csv").write_text(format_rows({second: second}))
        archive.sensors.import_csv(path, "ctd")

    monkeypatch.setattr(orm.Database, "save_all", save_after_other_has_read)
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(import_reading, (1, 2)))
    assert read_values(archive) == {0: 0, 1: 1, 2: 2}
