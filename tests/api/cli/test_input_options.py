"""The input options that all commands share, and the warnings about unused records."""

import json
import re
import subprocess
import tomllib
from datetime import UTC, datetime

import click
import pytest
from click.testing import CliRunner

from farpoint.cli import COMMAND_NAMES, group
from farpoint.cli.commands.run import read_request
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.engine.errors import FarpointError
from support.cli import start_command

TOPICS = ("kafka://127.0.0.1:9092/in", "kafka://127.0.0.1:9092/out")
SETTINGS = {
    "detect": ["--radius", "1", "-k", "2", "--window", "10", "--slide", "1"],
    "evaluate": ["--radius", "1", "-k", "2", "--window", "10", "--sweep-records", "0"],
    "top": ["-n", "1", "-k", "2"],
}


def invoke_command(name, path, *options):
    """Run a command in this process. Return its results and its status lines."""
    arguments = [name, str(path), *SETTINGS[name], *options]
    result = CliRunner().invoke(group, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return list(map(json.loads, result.stdout.splitlines())), result.stderr.splitlines()


def format_lines(messages):
    return "".join(f"{json.dumps(message)}\n" for message in messages)


def read_job_options(tmp_path, lines, *options):
    path = tmp_path / "job.toml"
    path.write_text(f'source = "{TOPICS[0]}"\nsink = "{TOPICS[1]}"\n{lines}')
    return read_request(str(path), *options).column_options


def iter_commands():
    for name in COMMAND_NAMES:
        command = group.get_command(click.Context(group), name)
        yield from getattr(command, "commands", {name: command}).values()


@pytest.mark.parametrize(
    "command",
    [command for command in iter_commands() if command.name != "demo"],
    ids=lambda command: command.name,
)
def test_option_with_one_value_rejects_a_second(command):
    options = [
        option.opts[0]
        for option in command.params
        if isinstance(option, click.Option) and not (option.is_flag or option.multiple)
    ]
    assert options
    for option in options:
        with pytest.raises(click.UsageError, match=f"{option} takes one value"):
            command.make_context(command.name, [option, "1", option, "2"])


def test_job_file_options_match_command_line(tmp_path):
    lines = (
        'key = ["a", "b"]\nwhere = ["c=1,2", "d>0"]\nexplode = "e"\ninclude = ["f", "g"]\n'
        'format = "json"\non-missing = "reject"\ntime = "t"\ntimezone = "Asia/Tokyo"'
    )
    options = (
        "--key a --key b --where c=1,2 --where d>0 --explode e --include f,g --format json "
        "--on-missing reject --time t --timezone Asia/Tokyo"
    )
    expected = ColumnOptions(
        key=("a", "b"),
        where=("c=1,2", "d>0"),
        explode="e",
        include=("f", "g"),
        format="json",
        on_missing="reject",
        time=("t",),
        timezone="Asia/Tokyo",
    )
    assert read_request(*TOPICS, *options.split()).column_options == expected
    assert read_job_options(tmp_path, lines) == expected
    overridden = read_job_options(tmp_path, lines, "--key", "z", "--explode", "y")
    assert overridden == expected._replace(key=("z",), explode="y")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", ColumnOptions()),
        ('key = ""', ColumnOptions()),
        ('key = "City, State"', ColumnOptions(key=("City, State",))),
        ('key = 7\ncolumns = "a, b"', ColumnOptions(("a", "b"), ("7",))),
        ('key = ["none"]\nmissing = -200', ColumnOptions(key=("none",), missing=("-200",))),
    ],
)
def test_job_file_without_new_options_keeps_its_meaning(tmp_path, lines, expected):
    assert read_job_options(tmp_path, lines) == expected


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--timezone Berlin", "timezone='Berlin'"),
        ("--where rpm", "where='rpm' is not a condition"),
        ("--metric cosine --on-missing fill", "incompatible with metric='cosine'"),
    ],
)
def test_invalid_option_is_rejected_before_reading(options, expected_message):
    with pytest.raises(FarpointError, match=expected_message):
        read_request(*TOPICS, *options.split())


@pytest.mark.parametrize("is_csv", [True, False])
@pytest.mark.parametrize(
    ("options", "expected_key"),
    [
        (["--key", "site, unit"], "site=s,unit=u"),
        (["--key", "site", "--key", "unit"], "site=s,unit=u"),
        (["--key", "City, State"], "c"),
        (["--key", "City, State", "--key", "unit"], r"City\, State=c,unit=u"),
    ],
)
def test_key_is_split_unless_it_names_a_column(write_input, is_csv, options, expected_key):
    values = [0] * 20 + [9]
    content = 'site,unit,"City, State",x\n' + "".join(f"s,u,c,{x}\n" for x in values)
    if not is_csv:
        content = format_lines(
            {"site": "s", "unit": "u", "City, State": "c", "x": x} for x in values
        )
    [report], _ = invoke_command("detect", write_input(content), *options)
    assert report["key"] == expected_key


def test_exploded_records_are_filtered_and_have_fields_and_local_times(write_input):
    path = write_input(
        format_lines(
            {
                "at": f"2026-07-01 12:00:{second:02}",
                "note": f"n{second}",
                "items": [{"kind": "a", "x": 9 * (second == 20)}, {"kind": "b", "x": second * 5}],
            }
            for second in range(21)
        )
    )
    options = "--explode items --where items.kind=a --include note --time at --timezone Asia/Tokyo"
    [report], status_lines = invoke_command("detect", path, *options.split())
    assert (report["values"], report["fields"]) == ({"items.x": 9}, {"note": "n20"})
    assert report["time"] == datetime(2026, 7, 1, 3, 0, 20, tzinfo=UTC).timestamp() * 1_000
    assert status_lines[-1].startswith("21 records, 1 outlier, 21 filtered by --where, in")


def test_time_windows_use_time_of_format_in_sorted_order(write_input):
    lines = [
        f"cpu,host=a x={9 * (row == 90)} {1_700_000_000 + row}000000000\n" for row in range(99)
    ]
    path = write_input("".join(reversed(lines)))
    result = CliRunner().invoke(group, ["detect", str(path), "--radius=1", "-k2", "--window=30s"])
    [report] = map(json.loads, result.stdout.splitlines())
    assert (report["position"], report["time"]) == (90, 1_700_000_090_000)


def test_cosine_rejects_records_that_lack_a_column(write_input):
    messages = [
        {"name": "m", "tags": {}, "fields": {"a": 1, "b": 2}, "timestamp": 1_700_000_000}
    ] * 20
    path = write_input(format_lines([*messages, messages[0] | {"fields": {"a": 1}}]))
    _, status_lines = invoke_command("detect", path, "--metric", "cosine")
    assert status_lines[-1].startswith("20 records, 0 outliers, 1 line skipped")


def test_evaluate_applies_timezone_to_periods_and_writes_options(write_input, tmp_path):
    rows = (f"2026-07-01T03:00:{row:02}Z,a,b,{9 * (row == 30)}\n" for row in range(40))
    path, periods_path = write_input("at,site,unit,x\n" + "".join(rows)), tmp_path / "periods.csv"
    periods_path.write_text("2026-07-01 12:00:30,2026-07-01 12:00:30\n")
    job_path = tmp_path / "job.toml"
    options = f"--time at --timezone Asia/Tokyo --periods {periods_path} --job {job_path}"
    invoke_command("evaluate", path, *f"{options} --key site --key unit --where x>=0".split())
    assert tomllib.loads(job_path.read_text())["key"] == ["site", "unit"]
    assert read_request(str(job_path)).column_options.where == ("x>=0",)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(
    ("options", "expected_warning"),
    [
        (
            "--columns x,sparse",
            (
                "60 of 80 records were skipped. Most common reason: sparse: no value. "
                "Check --columns, pass --on-missing fill,"
            ),
        ),
        ("--columns x --where k=a", "60 of 80 records were filtered by --where 'k=a'."),
        ("--columns x --key k", "60 of 80 records were not classified: a key needs more than k=2"),
        ("--columns x --where k!=a", None),
    ],
)
def test_summary_begins_with_warning_if_most_records_are_unused(
    write_input, name, options, expected_warning
):
    rows = (f"k{row},{row % 3},\n" if row % 4 else f"a,{row % 3},1\n" for row in range(80))
    path = write_input("k,x,sparse\n" + "".join(rows))
    _, status_lines = invoke_command(name, path, *options.split())
    first_line, *other_lines = (
        line for line in status_lines if not line.startswith(("Using", "Skipped line", "Numeric"))
    )
    assert first_line.startswith(f"Warning: {expected_warning}" if expected_warning else "60 rec")
    assert not any(line.startswith("Warning") for line in other_lines)


@pytest.mark.parametrize("name", SETTINGS)
def test_error_names_condition_that_filters_every_record(write_input, name):
    with pytest.raises(FarpointError, match=r"no valid record: 2 of 2 .* by --where 'x>5'"):
        invoke_command(name, write_input("x\n1\n2\n"), "--where", "x>5")


def test_pipe_warns_before_input_ends(tmp_path):
    options = [*SETTINGS["detect"], "--where", "x>5"]
    with start_command(
        "detect", "-", *options, temporary_directory=tmp_path, stdin=subprocess.PIPE
    ) as process:
        process.stdin.write("x\n" + "1\n" * 200)
        process.stdin.flush()
        lines = [process.stderr.readline() for _ in range(2)]
        assert lines[1].startswith("Warning: so far, 200 of 200 records were filtered")


@pytest.mark.parametrize("command", ["detect", "evaluate"])
def test_table_with_newest_row_first_gives_results_of_sorted_table(write_input, command):
    rows = [f"{1_700_000_000 + row},{row % 7 + 50 * (row >= 80)}\n" for row in range(120)]
    outputs = []
    for ordered_rows in (rows, rows[::-1]):
        path = write_input("at,x\n" + "".join(ordered_rows))
        results, _ = invoke_command(command, path, "--time", "at")
        outputs.append(re.sub(r'(line|per_second)": \d+', "", json.dumps(results)))
    assert "1700000080000" in outputs[0]
    assert outputs[0] == outputs[1]
