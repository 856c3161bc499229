import click
import pytest

from probds.cli.coordinates import coordinate_columns, degrees
from probds.cli.files.headings import Headings, NoColumnError
from tests.cli.conftest import output, refusal, run
from tests.cli.formats import FORMATS, as_json

AROUND_BERN = "--lon", 7.45, "--lat", 46.95, "--radius", "10km"
STOPS = [
    {"stop_id": 1, "stop_name": "Bern", "stop_lat": 46.948, "stop_lon": 7.4474},
    {"stop_id": 2, "stop_name": "Rome", "stop_lat": 41.9, "stop_lon": 12.5},
]


@pytest.mark.parametrize("name", FORMATS)
def test_a_pair_is_found_in_every_format(saved, name):
    assert output("near", saved(FORMATS[name](STOPS)), *AROUND_BERN) == "0.298\t1\tBern\n"


def test_columns_can_be_named_and_nested(saved):
    path = saved(as_json([{"at": {"e": "7°26'50.64\"E", "n": "46°56'52.8\"N"}, "who": "Bern"}]))
    flags = "--lon-column", "at.e", "--lat-column", "at.n", "--id", "who"
    assert output("near", path, *AROUND_BERN, *flags) == "0.298\tBern\n"
    assert "--lon-column and --lat-column" in refusal("near", path, *AROUND_BERN)


@pytest.mark.parametrize(
    ("header", "given", "pair"),
    [
        ("Latitude (deg),Longitude (deg)", (None, None), (1, 0)),
        ("INTPTLAT,INTPTLONG,population,belongs", (None, None), (1, 0)),
        ("location.lng,location.lat", (None, None), (0, 1)),
        ("home_lon,home_lat,lon,lat,x,y", (None, None), (2, 3)),
        ("lon,lat,lon_min,lat_min", (None, None), (0, 1)),
        ("y,x", (None, None), (1, 0)),
        ("from_lon,from_lat,to_lon,to_lat", ("to_lon", None), (2, 3)),
        ("lon,lat,north", (None, "north"), (0, 2)),
    ],
)
def test_the_pair_is_chosen(header, given, pair):
    assert coordinate_columns(Headings(header.split(",")), *given) == pair


@pytest.mark.parametrize(
    "header",
    [
        "from_lon,from_lat,to_lon,to_lat",
        "x,y,stop_lon,stop_lat",
        "from_lon,to_lat",
        "lat_deg,lat_min,lon_deg,lon_min",
        "lat,lat_dir,lon,lon_dir",
    ],
)
def test_an_unclear_pair_is_not_guessed(header):
    with pytest.raises((click.ClickException, NoColumnError), match="--lon-column"):
        coordinate_columns(Headings(header.split(",")), None, None)


@pytest.mark.parametrize(
    ("text", "sign"),
    [
        ("0°30'36\"N", 1),
        ("0° 30\u2032 36.0\u2033 S", -1),
        ("-0º30\u201936\u201d", -1),
        ("S 0°30,6'", -1),
        ("0 30 36 n", 1),
        ("0-30-36S", -1),
        ("-0:30:36", -1),
        ("0d30m36s", 1),
        ("0d 30m 36s S", -1),
        ("0 deg 30' 36'' N", 1),
        ("0.51° S", -1),
        ("0.51N", 1),
    ],
)
def test_degrees_minutes_and_seconds_are_read(text, sign):
    assert degrees(text, "lat") == pytest.approx(sign * 0.51)


@pytest.mark.parametrize("text", ["46°56'E", "46°75'N", "46.5°30'", "-46°56'S", "465653N", "north"])
def test_a_doubtful_latitude_is_refused(text):
    with pytest.raises(ValueError, match=r"^lat "):
        degrees(text, "lat")


@pytest.mark.parametrize("rows", ["", "\n,\n", "2600000,1200000\n", "east,north\n"])
def test_no_readable_row_is_not_nothing_near(saved, rows):
    assert "has no" in refusal("near", saved("lon,lat\n" + rows), *AROUND_BERN)


def test_nothing_near_says_how_many_rows_were_unread(saved):
    result = run("near", saved("lon,lat\n0,0\n7.45,?\n"), *AROUND_BERN)
    assert result.stderr.endswith(b"within 10 km; 1 more could not be read\n")


def test_rows_are_numbered_with_those_left_out(saved):
    result = run("near", saved("lon,lat\n1,2,3\n\n?,?\n7.4474,46.948\n1,2,3\n"), *AROUND_BERN)
    assert result.stdout == b"0.298\t3\n"
