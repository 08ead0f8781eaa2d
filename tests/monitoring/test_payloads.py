import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet import UwdetError, decode_payload
from lightning_uwdet.monitoring.payloads import Legend, encode_payloads
from lightning_uwdet.monitoring.records import Alert
from tests.monitoring.farms import make_record


@pytest.fixture(scope="module")
def legends(tmp_path_factory):
    return tmp_path_factory.mktemp("legends")


def encoded(record, legends, classes=("cod",)):
    legend = Legend("buoy", list(record.counts or classes), ["oxygen"], {"z": ["x"], "a": ["top", "bottom"]})
    legend.save(legends)
    return [payload.data for payload in encode_payloads(record, legend)]


def decoded(record, legends):
    return [decode_payload(data, legends) for data in encoded(record, legends)]


@given(st.lists(st.tuples(st.integers(0, 1022), st.floats(0, 1)), min_size=1, max_size=47))
def test_counts_come_back_with_fifteen_classes_to_a_payload(legends, figures):
    counts = {f"class {index}": (most, most * share) for index, (most, share) in enumerate(figures)}
    payloads = encoded(make_record(7, counts), legends)
    assert len(payloads) == math.ceil(len(counts) / 15)
    assert max(map(len, payloads)) <= 51
    back = {name: count for data in payloads for name, count in decode_payload(data, legends)["counts"].items()}
    assert list(back) == list(counts)
    for name, (most, mean) in counts.items():
        assert back[name] == {"max_n": most, "mean_count": pytest.approx(mean, abs=most / 510 + 0.001)}


def test_the_bytes_are_laid_out_as_the_manual_says(legends):
    alerts = [Alert("reading", "oxygen", 4.5, 6.0)]
    alert, summary = encoded(make_record(258, {"cod": (5, 1.0), "eel": (1, 1.0)}, coverage=0.5, alerts=alerts), legends)
    end = 1777593600 + 259 * 60  # from 1 May 2026
    assert (alert[:1] + alert[3:]).hex() == f"11 00000102 {end:08x} 01 01 0000 40900000 40c00000".replace(" ", "")
    counts = (1 * 256 + 255) * 2**18 + 5 * 256 + 51
    assert (summary[:1] + summary[3:]).hex() == f"10 00000102 {end:08x} 01 003c 32 02 00 {counts:010x}".replace(" ", "")


@pytest.mark.parametrize("most", [1023, 1024, 70_000])
def test_a_count_that_does_not_fit_says_so_and_spares_its_neighbour(legends, most):
    (summary,) = decoded(make_record(1, {"herring": (most, 900.0), "cod": (3, 3.0)}), legends)
    assert summary["counts"] == {
        "herring": {"max_n": None, "mean_count": None, "at_least": 1023},
        "cod": {"max_n": 3, "mean_count": 3},
    }


def test_an_unobserved_window_has_no_counts_and_one_out_of_turn_no_summary(legends):
    (summary,) = decoded(make_record(coverage=0.0), legends)
    assert (summary["counts"], summary["coverage"]) == (None, 0)
    assert decoded(make_record(state="off_turn", coverage=0.0), legends) == []


@pytest.mark.parametrize(("coverage", "sent"), [(0.9999, 0.99), (0.001, 0.01), (1.0, 1.0)])
def test_rounding_hides_neither_a_gap_nor_a_count(legends, coverage, sent):
    assert decoded(make_record(1, {"cod": (1, 1.0)}, coverage=coverage), legends)[0]["coverage"] == sent


def test_only_new_alerts_get_a_payload_and_summaries_flag_all(legends):
    alerts = [Alert("camera", "bottom", 1e300, 30), Alert("count", "cod", 9, 5, new=False)]
    alert, summary = decoded(make_record(2, {"cod": (9, 1.0)}, alerts=alerts), legends)
    about = {"site": "buoy", "number": 2, "cage": "a", "end": "2026-05-01T00:03:00Z"}
    assert alert == about | {"type": "alert", "kind": "camera", "subject": "bottom", "value": None, "limit": 30}
    assert summary["alerts"] == ["count", "camera"]


def test_what_cannot_be_read_is_refused_by_name(legends, tmp_path):
    (data,) = encoded(make_record(1, {"cod": (1, 1.0)}), legends)
    for length in range(len(data)):
        with pytest.raises(UwdetError, match="cut short"):
            decode_payload(data[:length], legends)
    with pytest.raises(UwdetError, match="format version 2"):
        decode_payload(b"\x20" + data[1:], legends)
    with pytest.raises(UwdetError, match=f"needs the legend {data[1:3].hex()}.json"):
        decode_payload(data, tmp_path)


@given(st.binary(max_size=51))
def test_any_bytes_give_a_result_or_a_message(legends, tail):
    (data,) = encoded(make_record(1, {"cod": (1, 1.0)}), legends)
    for first in (b"\x10", b"\x11"):
        try:
            assert decode_payload(first + data[1:11] + tail, legends)["number"] == 1
        except UwdetError as error:
            assert "damaged" in str(error)


def test_the_command_reads_hexadecimal_however_it_is_spelled(cli, legends):
    (data,) = encoded(make_record(1, {"cod": (4, 4.0)}), legends)
    for text in (data.hex(), data.hex(" ").upper()):
        assert cli("decode", "--payload", text, "--legends", legends, "--json").json["counts"]["cod"]["max_n"] == 4
    assert "cod: {max_n: 4" in cli("decode", "--payload", data.hex(), "--legends", legends).stdout
    assert "needs the legend" in cli("decode", "--payload", "10" * 20, "--legends", legends).stderr
