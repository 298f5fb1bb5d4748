from pathlib import Path


def test_the_constraint_moves_the_model_but_not_the_person(run_json, tmp_path):
    document = run_json("reproduce", "reachability", "--out", tmp_path)
    constrained, free = document["constrained"], document["unconstrained"]
    assert constrained["mass_beyond_limits"] <= 0.003 < 0.1 < free["mass_beyond_limits"]
    assert constrained["mass_beyond_worst_case"] < free["mass_beyond_worst_case"]
    assert constrained["u2_inside_band"] < 0.96 and free["u2_inside_band"] > 0.99
    for crossing in ("band_beyond_limits", "region_beyond_worst_case"):
        assert 0 < constrained[crossing] < 0.06 < 0.2 < free[crossing]
    assert [Path(name).read_bytes()[:4] for name in document["figures"]] == [b"\x89PNG"] * 3


def test_an_option_of_the_other_paper_is_refused(run_failing):
    assert "--printed" in run_failing("reproduce", "reachability", "--printed")
